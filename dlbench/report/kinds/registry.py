"""Finds each row's KindReport. A kind that is not listed here gets the plain one."""

from collections.abc import Iterable

from dlbench.report.kinds import (
    allreduce,
    judge,
    kernel,
    model,
    module,
    pytests,
    script,
    serving,
    tool,
    transfer,
)
from dlbench.report.kinds.kind import KindReport
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row

REPORTS = {
    "kernel": kernel.REPORT,
    "model": model.REPORT,
    "module": module.REPORT,
    "judge": judge.REPORT,
    "script": script.REPORT,
    "serving": serving.REPORT,
    "pytest": pytests.REPORT,
    "tool": tool.REPORT,
    "transfer": transfer.REPORT,
    "allreduce": allreduce.REPORT,
}
_PLAIN = KindReport()


def report_of(row: Row) -> KindReport:
    return REPORTS.get(row.kind, _PLAIN)


def by_kind(rows: Iterable[Row]) -> list[tuple[KindReport, list[Row]]]:
    return [
        (report_of(members[0]), members) for members in grouped(rows, lambda row: row.kind).values()
    ]
