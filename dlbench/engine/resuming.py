"""Opens a run's result file: a new one, or an earlier one to continue."""

import datetime
import glob
import itertools
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from dlbench._version import __version__
from dlbench.engine.plan import PlannedGroup
from dlbench.errors import InputError, OptionError
from dlbench.results.edits import describe_edits
from dlbench.results.reader import ResultFile, has_failed
from dlbench.results.records import FORMAT, Entry, Header
from dlbench.results.writer import DEFAULT_FOLDER, ResultWriter
from dlbench.system.machine import Machine
from dlbench.system.redaction import redact_command

# What a finished group was judged by, or has delivered, and which its rows' entries do not show.
_BINDING_OPTIONS = ("--reference", "--max-error", "--min-quality", "--save")


def new_header(command: Sequence[str], seed: int, machine: Machine) -> Header:
    return Header(
        format=FORMAT,
        dlbench=__version__,
        command=[os.fsencode(word).decode(errors="replace") for word in redact_command(command)],
        seed=seed,
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        machine=machine,
    )


def open_output(
    path: Path | None,
    stem: str,
    resume: bool,
    header: Header,
    plan: Sequence[PlannedGroup],
    say: Callable[[str], None],
) -> tuple[ResultWriter, dict[str, int]]:
    """The file to append to, and the number of failed rows in each group that it already has."""
    if resume:
        path = path or _latest_of_this_command(stem, header)
        if os.path.exists(path):
            writer = ResultWriter.reopen(path)
            try:
                return writer, _finished_groups(writer, header, plan, say)
            except InputError:
                writer.close()
                raise
        say(f"{path} does not exist yet, so this run starts from the beginning")
    return ResultWriter.create(path, stem, header), {}


def _without_resume(header: Header) -> list[str]:
    ignored = ("--resume", "--retry-failed", "--verbose")
    return [word for word in header.command if word not in ignored]


def _value_of(option: str, header: Header) -> str | None:
    words = [part for word in header.command for part in word.split("=", 1)]
    return dict(itertools.pairwise(words)).get(option)


def _latest_of_this_command(stem: str, header: Header) -> Path:
    files = [path for path in DEFAULT_FOLDER.glob(f"{glob.escape(stem)}-*.jsonl") if path.is_file()]
    for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
        try:
            if _without_resume(ResultFile(path, lambda message: None).header) == _without_resume(
                header
            ):
                return path
        except InputError:
            continue
    raise OptionError(
        "resume", f"no file under {DEFAULT_FOLDER}/ came from this command; name one with --output"
    )


def _finished_groups(
    writer: ResultWriter, header: Header, plan: Sequence[PlannedGroup], say: Callable[[str], None]
) -> dict[str, int]:
    if writer.path.stat().st_size == 0:  # Killed before its header was written.
        writer.append(header)
        return {}
    warnings: list[str] = []  # A refusal is one line, so they wait.
    file = ResultFile(writer.path, warnings.append)
    # Read to the end first, so that two joined runs are not refused for a lesser cause.
    earlier, finished, saved, metrics, gates = file.header, {}, {}, {}, {}
    lenient = {}
    for group in file.groups():
        lenient[group.id] = group.results_may_differ
        finished[group.id] = sum(map(has_failed, group.rows))
        metrics[group.id], gates[group.id] = group.metric, group.gate
        saved[group.id] = [(row.kind, row.entry) for row in group.rows]
    advice = f"it came from `dlbench {shlex.join(earlier.command)}`"
    if (earlier.machine.cpu, earlier.machine.architecture) != (
        header.machine.cpu,
        header.machine.architecture,
    ):
        raise InputError(f"{file.path}: was measured on another processor, {earlier.machine.cpu}")
    if earlier.seed != header.seed:
        raise InputError(f"{file.path}: has seed {earlier.seed}, not {header.seed}; {advice}")
    if other := [
        metrics[group.id]
        for group in plan
        if metrics.get(group.id, group.limits.metric) != group.limits.metric
    ]:
        raise InputError(f"{file.path}: was measured with --metric {other[0]}; {advice}")
    if any(gates.get(group.id, group.limits.gate) != group.limits.gate for group in plan):
        raise InputError(f"{file.path}: was measured with another --fail-on-regression; {advice}")
    if any(
        lenient.get(group.id, group.limits.may_differ) != group.limits.may_differ for group in plan
    ):
        raise InputError(f"{file.path}: was measured with another --results; {advice}")
    for option in _BINDING_OPTIONS:
        if _value_of(option, earlier) != _value_of(option, header):
            raise InputError(f"{file.path}: was measured with another {option}; {advice}")
    planned = {
        group.id: [(row.workload.kind.name, row.entry) for row in group.rows] for group in plan
    }
    then, now = (list(itertools.chain(*by_group.values())) for by_group in (saved, planned))
    if edits := describe_edits(then, now):
        raise InputError(f"{file.path}: {edits[0]}; undo that, or start a new result file")
    commits = {entry.label: entry.revision for _, entry in now if entry.revision}
    for label, commit in ((entry.label, entry.revision) for _, entry in then if entry.revision):
        if commits.get(label, commit) != commit:
            raise InputError(f"{file.path}: the revision {label!r} has changed; start a new file")
    digests = {(entry.case, entry.label): entry.source_digest for _, entry in now}
    for _, entry in then:
        if entry.source_digest not in (
            "",
            digests.get((entry.case, entry.label), entry.source_digest),
        ):
            edited = f"the file of {entry.label} for {entry.case} was edited"
            raise InputError(f"{file.path}: {edited}; undo that, or start a new result file")
    if not all(_are_same(rows, planned.get(name, [])) for name, rows in saved.items()):
        raise InputError(f"{file.path}: holds other cases or contestants than these; {advice}")
    for message in warnings:
        say(f"warning: {message}")
    if file.torn_bytes:
        writer.drop_tail(file.torn_bytes)
    say(f"{file.path} has {len(finished)} of {len(plan)} groups")
    return finished


def _are_same(saved: Sequence[tuple[str, Entry]], planned: Sequence[tuple[str, Entry]]) -> bool:
    """A row that was saved without its file's digest is taken to be of today's file."""
    return len(saved) == len(planned) and all(
        old == (new if old.source_digest else replace(new, source_digest=""))
        for (_, old), (_, new) in zip(saved, planned, strict=True)
    )
