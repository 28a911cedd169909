"""The options that spread a benchmark over ranks and hosts."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from dlbench.engine.cluster.jobs import allocation, current_job
from dlbench.engine.cluster.layout import MOST_RANKS, Cluster
from dlbench.engine.workers.key import Layout
from dlbench.errors import InputError, OptionError
from dlbench.options import many, one
from dlbench.specs.options import Value, integer
from dlbench.system.limits import default_threads
from dlbench.system.text_files import read_text
from dlbench.workloads.measuring_options import MeasuringOptions

_HOST = re.compile(
    r"((?:\w[\w.-]*@)?\w[\w.-]*)(?:(?::|\s+slots\s*=\s*)(\d{1,3}))?(?:\s+max[-_]slots\s*=\s*\d+)?",
    re.A | re.I,
)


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
        name: slot[0] if len(slot) == 1 else sum(n or 1 for n in slot)
        for name, slot in slots.items()
    }
    return Cluster("mpirun", tuple(counts.items()))


@dataclass(frozen=True)
class RankSweep:
    counts: list[int]
    cluster: Cluster
    gpus: tuple[int, ...]

    def layouts(self) -> Iterator[tuple[dict[str, Value], Layout | str]]:
        """Yields what each count adds to a case's id, and its layout or why it has none."""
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
        most = [layout.most_on_a_host for _, layout in self.layouts() if isinstance(layout, Layout)]
        share = default_threads() // max(most, default=1)
        return 1 if self.cluster.launcher == "job" else max(1, share)


@dataclass(frozen=True, kw_only=True)
class RankOptions(MeasuringOptions):
    usual_ranks: ClassVar[str]

    ranks: tuple[int, ...] = many(
        integer(1, MOST_RANKS), "N,...", "processes over all hosts ({usual_ranks})", "ranks"
    )
    gpus: tuple[int, ...] = many(
        integer(0), "N,...", "each host's GPUs (default: from --device upward)", "ranks"
    )
    hosts: Path | None = one(Path, "FILE", "one host a line, reached by mpirun over ssh", "ranks")

    @property
    def uses_other_hosts(self) -> bool:
        return self.hosts is not None

    def on_ranks(self, least: int, lenient: bool) -> tuple[Self, RankSweep]:
        """Gives the options with the device and threads that follow from the ranks, and those."""
        if self.hosts and current_job():
            raise OptionError(
                "hosts", "dlbench runs in a job, whose tasks are its hosts; give only one"
            )
        gpus, options = tuple(dict.fromkeys(self.gpus)), self
        if gpus:
            options = self.sweeping(device=[f"cuda:{gpus[0]}"])
            if set(options.sweeps["device"]) != {f"cuda:{gpus[0]}"}:
                raise OptionError("gpus", "it names the devices, so leave --device out")
        cluster = read_hosts(self.hosts) if self.hosts else allocation()
        counts = self.ranks or [max(least, cluster.usual_ranks(len(gpus) or 1))]
        if min(counts) < least:
            raise OptionError("ranks", f"this takes at least {least}")
        sweep = RankSweep(list(dict.fromkeys(counts)), cluster, gpus)
        for _, layout in [] if lenient else sweep.layouts():
            if isinstance(layout, str):
                raise OptionError("ranks", layout)
        return options.sweeping(threads=[sweep.usual_threads()]), sweep
