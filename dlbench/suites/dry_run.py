"""`--dry-run`: the plan, and roughly how long it will take."""

from collections.abc import Iterator, Sequence

from dlbench.engine.estimate import Estimator
from dlbench.engine.plan import PlannedRow, Scheduled
from dlbench.engine.team import Failure
from dlbench.engine.unseated import refusal
from dlbench.report.formats import csv_lines, json_lines
from dlbench.report.layout import Line, Section, Table, printable
from dlbench.report.markdown import render_markdown
from dlbench.report.terminal import render_table
from dlbench.results.columns import FlatRow, typed_columns

_ALWAYS = ("device", "threads", "ranks", "batch_size", "epochs", "epoch_size", "lr")


def _roughly(time_s: float) -> str:
    for unit, size_s in [("days", 86400), ("h", 3600), ("min", 60)]:
        if time_s >= 2 * size_s:
            return f"{time_s / size_s:,.0f} {unit}"
    return f"{max(1.0, time_s):.0f} s"


def _flat(group: str, row: PlannedRow, failure: Failure | None, time_s: float | None) -> FlatRow:
    entry = row.entry
    return {
        "benchmark": entry.benchmark,
        "case": entry.case,
        "label": entry.label,
        "framework": entry.framework,
        **dict.fromkeys(_ALWAYS),
        "ranks": 1,
        **entry.parameters,
        "group": group,
        "status": failure.status if failure else "planned",
        "reason": failure.reason if failure else None,
        "estimate_s": time_s and float(f"{time_s:.2g}"),
        **typed_columns(entry),
    }


def _line(row: PlannedRow, failure: Failure | None, time_s: float | None) -> Line:
    name = printable(row.entry.name)
    if failure:
        return Line(name, [], failure.status, printable(failure.reason))
    return Line(name, ["unknown" if time_s is None else _roughly(time_s)], "ok", "")


def render_plan(plan: Sequence[Scheduled], form: str, colour: bool) -> Iterator[str]:
    estimator = Estimator()
    groups = {
        group.id: [
            (row, refusal(row.workload, row.contestant), estimator.row_s(row, limits))
            for row in group.rows
        ]
        for group, limits in plan
    }
    if form in ("csv", "jsonl"):
        flat = [_flat(name, *row) for name, own in groups.items() for row in own]
        yield from (csv_lines if form == "csv" else json_lines)(flat)
        return
    times_s = [time_s for own in groups.values() for _, failure, time_s in own if not failure]
    summary = f"{len(times_s):,} of {sum(map(len, groups.values())):,} rows can run here"
    if any(times_s):
        summary += f", in roughly {_roughly(sum(filter(None, times_s)))}"
        summary += " and the time of the tool scripts" * (None in times_s)
    sections = [
        Section(printable(name.replace("/", " ")), [_line(*row) for row in own])
        for name, own in groups.items()
    ]
    table = Table("The plan", ["estimate"], sections, [summary + "."])
    yield from render_markdown(table) if form == "markdown" else render_table(table, colour)
