"""Which of the rows that were interleaved is the fastest."""

from collections.abc import Sequence

from dlbench.report.charts.series import time_of
from dlbench.results.rows import Row, use_other_kernels
from dlbench.stats.intervals import MARGIN, from_logs, verdict
from dlbench.stats.power import log_ratios


def _is_faster(one: Row, other: Row) -> bool:
    """Whether one clearly beats the other: by the table's verdict, if it has one for them."""
    if one.withheld or other.withheld:
        return False
    if other.baseline == one.entry.name:
        return other.verdict == "slower"
    if one.baseline == other.entry.name:
        return one.verdict == "faster"
    assert one.timing is not None
    assert other.timing is not None
    logs = one.pooling.independent(
        log_ratios(one.timing.medians_s, other.timing.medians_s),
        uneven=bool(one.timing.unevenness or other.timing.unevenness),
        other_kernels=use_other_kernels(one, other),
    )
    return verdict(from_logs(logs), MARGIN) == "faster"


def contenders(rows: Sequence[Row]) -> list[Row]:
    """Lists the fastest of the timed rows, and then those that it does not clearly beat."""
    best, *others = sorted(rows, key=lambda row: time_of(row).value)
    return [best, *(row for row in others if not _is_faster(best, row))]
