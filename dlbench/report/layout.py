"""What the terminal's table and the Markdown one both say, as text without formatting."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.report import numbers
from dlbench.results.records import Header
from dlbench.results.rows import Row
from dlbench.specs.settings import IMPLIED


@dataclass(frozen=True)
class Line:
    name: str
    cells: list[str]  # One for each column; empty for a row without a time.
    status: str
    reason: str


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[Line]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    sections: list[Section]
    notes: list[str]


def printable(text: str) -> str:
    """Text from a file must not move the cursor or break a line."""
    return "".join(char if char.isprintable() else " " for char in text)


def describe_machine(header: Header) -> str:
    machine = header.machine
    cores = f"{machine.cores} core{'s' * (machine.cores != 1)}"
    memory = f"{machine.memory_bytes / 2**30:.0f} GiB"
    return printable(f"{machine.cpu}, {cores}, {memory}, {machine.system}")


def lay_out(rows: Sequence[Row]) -> list[Table]:
    by_benchmark: dict[str, list[Row]] = {}
    for row in rows:
        by_benchmark.setdefault(row.entry.benchmark, []).append(row)
    return [_table(benchmark, own) for benchmark, own in by_benchmark.items()]


def _facts(row: Row) -> dict[str, str]:
    return {key: str(value) for key, value in row.entry.parameters.items()}


def _shared(rows: Sequence[Row]) -> dict[str, str]:
    every = [_facts(row) for row in rows]
    return {
        key: value for key, value in every[0].items() if all(f.get(key) == value for f in every)
    }


def _phrase(facts: dict[str, str]) -> str:
    return printable(", ".join(f"{key.replace('_', ' ')} {value}" for key, value in facts.items()))


def _table(benchmark: str, rows: list[Row]) -> Table:
    shared = _shared(rows)
    told = {key: value for key, value in shared.items() if IMPLIED.get(key) != value}
    columns = {name: cells for name, cells in _columns(rows).items() if any(cells)}
    routes = _routes(rows)
    lines = {
        id(row): Line(
            printable(row.entry.name) + (f" ({routes[route]})" if (route := _route(row)) else ""),
            [cells[index] for cells in columns.values()] if row.timing else [],
            row.status,
            printable(row.reason or ""),
        )
        for index, row in enumerate(rows)
    }
    sections = []
    for _, run in itertools.groupby(rows, lambda row: (row.group, row.entry.baseline)):
        rivals = list(run)
        own = {key: value for key, value in _shared(rivals).items() if key not in shared}
        if rivals[0].entry.name != rivals[0].entry.label:
            own = {"framework": rivals[0].entry.label, **own}
        sections.append(Section(_phrase(own), [lines[id(row)] for row in rivals]))
    return Table(f"{printable(benchmark)}: {_phrase(told)}", list(columns), sections, _notes(rows))


def _columns(rows: list[Row]) -> dict[str, list[str]]:
    cells = [_cells(row) for row in rows]
    names = dict.fromkeys(name for own in cells for name in own)
    if not any(row.ratio for row in rows):
        names.pop("verdict", None)
    names = dict.fromkeys(sorted(names, key=lambda name: name in ("ratio [95%]", "verdict")))
    return {name: [own.get(name, "") for own in cells] for name in names}


def _cells(row: Row) -> dict[str, str]:
    if row.timing is None:
        return {}
    by_bytes, time_s = row.work.rate == "bytes", row.timing.time_s
    rate = row.rate(row.work.moved_bytes if by_bytes else row.work.flops)
    digits, device_s = numbers.supported_digits(time_s), row.timing.device_time_s
    cells = {
        "time": numbers.duration(time_s.value, digits),
        "±": numbers.percent(numbers.spread(time_s)),
        "device": numbers.duration(device_s, digits) if device_s else "",
        "GB/s" if by_bytes else "GFLOP/s": numbers.significant(rate, digits) if rate else "",
        "roof": numbers.percent(row.roofline_share),
        "first": numbers.duration(row.timing.first_call_s),
        "ratio [95%]": numbers.ratio_with_interval(row.ratio) if row.ratio else "",
        "verdict": row.verdict or ("baseline" if row.baseline == row.entry.name else ""),
    }
    if anchored := row.anchored:
        cells[f"vs {anchored.parameter} {anchored.value}"] = numbers.ratio_in_brief(anchored.ratio)
    return cells


def _route(row: Row) -> str | None:
    return f"{row.runtime.route}, {row.runtime.execution}" if row.timing and row.runtime else None


def _routes(rows: list[Row]) -> dict[str, int]:
    """Each route's number, by which the rows refer to it."""
    return {route: n for n, route in enumerate(dict.fromkeys(filter(None, map(_route, rows))), 1)}


def _notes(rows: list[Row]) -> list[str]:
    ran: dict[str, None] = {}
    for row in rows:
        if row.timing and (runtime := row.runtime):
            about = ", ".join(filter(None, [f"Python {runtime.python}", runtime.libraries]))
            label = "" if row.entry.label == row.entry.framework else f"{row.entry.label} = "
            who = f"{label}{row.entry.framework} {runtime.version} ({about})"
            ran[who] = None
    notes = [*ran, *(f"({number}) {route}" for route, number in _routes(rows).items())]
    timings = [row.timing for row in rows if row.timing]
    if timings:
        unverified = sum(not row.verified for row in rows if row.timing)
        worst = max(row.error or 0.0 for row in rows if row.timing)
        checked = f"All timed outputs matched a float64 reference (worst error {worst:.0e})."
        notes.append(f"{unverified} of these times are unverified." if unverified else checked)
        notes.append("± is the time's 95% interval; first is the first call, with its start-up.")
        if limit := next((row.roofline for row in rows if row.roofline_share), None):
            notes.append(
                f"roof is the share of what this machine's {limit.instruction_set} arithmetic or "
                "its memory allows."
            )
        disturbed = sum(item.disturbed_samples for item in timings)
        share = disturbed / sum(item.samples for item in timings)
        if share >= 0.1:
            notes.append(f"The machine was noisy: {share:.0%} of the samples were disturbed.")
    if any(row.verdict == "unclear" for row in rows):
        notes.append("unclear: the interval allows either answer; a larger --budget narrows it.")
    return [printable(note) for note in [*notes, *_gpu_notes(rows)]]


def _gpu_notes(rows: list[Row]) -> list[str]:
    notes = []
    for row in rows:
        if not (row.gpu and row.timing):
            continue
        notes.append(f"GPU: {row.gpu.name or row.gpu.uuid}, driver {row.gpu.driver or 'unknown'}")
        if row.timing.device_time_s:
            notes.append(
                "device is the CUDA-event time; the ratios are of synchronised wall times."
            )
        if row.timing.throttled_samples:
            notes.append(f"The GPU throttled while {row.entry.label} ran; those samples are kept.")
        if row.gpu.other_processes:
            notes.append("Other processes were using the GPU.")
        if row.gpu.missing:
            notes.append(f"Not measured: {row.gpu.why_missing()}")
    return list(dict.fromkeys(notes))
