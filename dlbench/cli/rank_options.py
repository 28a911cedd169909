"""The options that spread a benchmark over ranks and hosts."""

import argparse
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dlbench.cli.parser import Parser, argument_type
from dlbench.cli.text_files import read_text
from dlbench.engine.cluster.jobs import allocation, current_job
from dlbench.engine.cluster.layout import MOST_RANKS, Cluster, Layout
from dlbench.errors import InputError
from dlbench.specs.options import Option, Value, integer
from dlbench.system.limits import default_threads

_HOST = re.compile(
    r"((?:\w[\w.-]*@)?\w[\w.-]*)(?:(?::|\s+slots\s*=\s*)(\d{1,3}))?(?:\s+max[-_]slots\s*=\s*\d+)?",
    re.A | re.I,
)


def _ranks(text: str) -> int:
    if (count := integer()(text)) > MOST_RANKS:
        raise ValueError(f"{text} is more than {MOST_RANKS}")
    return count


def add_rank_options(parser: Parser, usual: str) -> None:
    add = parser.add_argument_group("ranks").add_argument
    for option in [
        Option("ranks", "N,...", _ranks, "", f"processes over all hosts; a list sweeps ({usual})"),
        Option("gpus", "N,...", integer(0), "", "each host's GPUs (default: from --device upward)"),
    ]:
        parse = argument_type(option.sweep)
        add(option.flag, type=parse, action="extend", metavar=option.metavar, help=option.help)
    add("--hosts", type=Path, metavar="FILE", help="one host a line, reached by mpirun over ssh")


def read_hosts(path: Path) -> Cluster:
    slots: dict[str, list[int | None]] = {}
    for number, raw in enumerate(read_text(path, "plain text").split("\n"), 1):
        if not (line := raw.partition("#")[0].strip()):
            continue
        if not (match := _HOST.fullmatch(line)) or int(match[2] or 1) < 1:
            raise InputError(f"{path}:{number}: {line[:60]!r} is neither HOST nor `HOST slots=N`")
        slots.setdefault(match[1], []).append(int(match[2]) if match[2] else None)
    if not slots:
        raise InputError(f"{path}:1: it names no host")
    counts = {
        name: own[0] if len(own) == 1 else sum(n or 1 for n in own) for name, own in slots.items()
    }
    return Cluster("mpirun", tuple(counts.items()))


@dataclass(frozen=True)
class Spread:
    counts: list[int]
    cluster: Cluster
    gpus: tuple[int, ...]

    def layouts(self) -> Iterator[tuple[dict[str, Value], Layout | str]]:
        """For each count, what it adds to a case's id, and its layout or why it has none."""
        names = "+".join(name for name, _ in self.cluster.slots)
        if len(names) > 60:
            names = f"{len(self.cluster.slots)}-{hashlib.sha256(names.encode()).hexdigest()[:6]}"
        shared: dict[str, Value] = {"hosts": names} if self.cluster.launcher == "mpirun" else {}
        shared.update({"gpus": "+".join(map(str, self.gpus))} if self.gpus else {})
        for count in self.counts:
            try:
                yield {"ranks": count, **shared}, self.cluster.lay_out(count, self.gpus)
            except ValueError as error:
                yield {"ranks": count, **shared}, str(error)

    def usual_threads(self) -> int:
        """The same for every count, so that scaling adds processors along with ranks."""
        most = [own.most_on_a_host for _, own in self.layouts() if isinstance(own, Layout)]
        return (
            1
            if self.cluster.launcher == "job"
            else max(1, default_threads() // max(most, default=1))
        )


def read_spread(options: argparse.Namespace, least: int, lenient: bool) -> Spread | None:
    """None if nothing asks for ranks, and `least` is 1."""
    if not (least > 1 or options.ranks or options.hosts or options.gpus or current_job()):
        return None
    if options.hosts and current_job():
        raise InputError("--hosts: dlbench runs in a job, whose tasks are its hosts; give only one")
    gpus = tuple(dict.fromkeys(options.gpus or ()))
    if gpus:
        if options.device not in (None, [f"cuda:{gpus[0]}"]):
            raise InputError("--gpus: it names the devices, so leave --device out")
        options.device = [f"cuda:{gpus[0]}"]
    cluster = read_hosts(options.hosts) if options.hosts else allocation()
    counts = options.ranks or [max(least, cluster.usual_ranks(len(gpus) or 1))]
    if min(counts) < least:
        raise InputError(f"--ranks: this takes at least {least}")
    spread = Spread(list(dict.fromkeys(counts)), cluster, gpus)
    for _, layout in [] if lenient else spread.layouts():
        if isinstance(layout, str):
            raise InputError(f"--ranks: {layout}")
    return spread
