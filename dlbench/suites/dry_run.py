"""`--dry-run`: the plan, and roughly how long it will take."""

import contextlib
from collections.abc import Sequence

from dlbench.engine.admission import foresee_refusals
from dlbench.engine.estimate import Estimator
from dlbench.engine.failure import Failure
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.workers.pool import WorkerPool
from dlbench.report.cases import printable
from dlbench.report.flat import typed_columns
from dlbench.report.kinds.kind import FlatRow
from dlbench.report.table import Column, Line, Section, Table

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
        "kind": row.workload.kind.name,
        **entry.asked,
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


def _estimated(
    plan: Sequence[PlannedGroup],
) -> dict[str, list[tuple[PlannedRow, Failure | None, float | None]]]:
    estimator = Estimator()
    with contextlib.closing(WorkerPool(cpus=[])) as pool:  # It starts no worker.
        capacity_bytes = pool.capacity_bytes()
        return {
            group.id: [
                (row, failure, None if failure else time_s)
                for row, failure, time_s in zip(
                    group.rows,
                    foresee_refusals(group, pool, capacity_bytes),
                    estimator.rows_s(group),
                    strict=True,
                )
            ]
            for group in plan
        }


def plan_rows(plan: Sequence[PlannedGroup]) -> list[FlatRow]:
    return [_flat(name, *row) for name, rows in _estimated(plan).items() for row in rows]


def plan_table(plan: Sequence[PlannedGroup]) -> Table:
    groups = _estimated(plan)
    times_s = [time_s for group in groups.values() for _, failure, time_s in group if not failure]
    summary = f"{len(times_s):,} of {sum(map(len, groups.values())):,} rows can run here"
    if any(times_s):
        summary += f", in roughly {_roughly(sum(filter(None, times_s)))}"
        summary += " and the time of the tool scripts" if None in times_s else ""
    sections = [
        Section(printable(name.replace("/", " ")), [_line(*row) for row in group])
        for name, group in groups.items()
    ]
    return Table("The plan", [Column("estimate")], sections, [summary + "."])
