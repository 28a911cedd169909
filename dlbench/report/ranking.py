"""Which of the rows that were interleaved is the fastest."""

from collections.abc import Iterable, Sequence

from dlbench.report.charts.series import time_of
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row, use_other_kernels
from dlbench.stats.intervals import Verdict, from_logs, verdict
from dlbench.stats.power import log_ratios

_REVERSED: dict[Verdict | None, Verdict] = {"faster": "slower", "slower": "faster", "same": "same"}


def rival_sets(rows: Iterable[Row]) -> list[list[Row]]:
    """Groups the rows that share a baseline."""
    return list(grouped(rows, lambda row: (row.group, row.entry.baseline)).values())


def verdict_between(one: Row, other: Row) -> Verdict:
    """Judges one timed row against another: by the table's verdict, if it has one for them."""
    if one.withheld or other.withheld:
        return "unclear"
    if one.baseline == other.entry.name:
        return one.verdict or "unclear"
    if other.baseline == one.entry.name:
        return _REVERSED.get(other.verdict, "unclear")
    if any(row.contention and row.contention.spoiled for row in (one, other)):
        return "unclear"
    assert one.timing is not None
    assert other.timing is not None
    logs = one.pooling.independent(
        log_ratios(one.timing.medians_s, other.timing.medians_s),
        uneven=bool(one.timing.unevenness or other.timing.unevenness),
        other_kernels=use_other_kernels(one, other),
    )
    return verdict(from_logs(logs), one.margin)


def contenders(rows: Sequence[Row]) -> list[Row]:
    """Lists the fastest of the timed rows, and then those that it does not clearly beat."""
    best, *others = sorted(rows, key=lambda row: time_of(row).value)
    return [best, *(row for row in others if verdict_between(best, row) != "faster")]


def entrants(rivals: Sequence[Row]) -> list[Row]:
    """Lists the rows that may win. One that nothing checked may, unless a rival was checked."""
    timed = [row for row in rivals if row.timing and not (row.withheld or row.is_inexact)]
    if any(row.entry.revision for row in timed):  # Their results were held to one another.
        return timed
    return [row for row in timed if row.verified] or timed


def leaders(rivals: Sequence[Row]) -> list[Row]:
    """Lists the contenders among the rows that may win, or none if there was no race."""
    racing = entrants(rivals)
    return contenders(racing) if racing[1:] else []
