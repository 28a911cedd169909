"""An all-reduce's bandwidth."""

from collections.abc import Iterator

from dlbench.report.columns import FIRST, RATES, TAILS, TIMES, precise
from dlbench.report.kinds.kind import FlatRow, KindReport, host_notes, rank_columns
from dlbench.report.kinds.transfer import BY_SIZE
from dlbench.results.rows import Row


def _bus_gb_per_s(row: Row) -> float | None:
    """Gives the bus bandwidth as nccl-tests defines it. A parameter server has none."""
    if not (row.runtime and row.runtime.exchange == "all-reduce"):
        return None
    rate, ranks = row.rate(row.work.payload_bytes), len(row.runtime.ranks)
    return rate and rate * 2 * (ranks - 1) / ranks


def _flat(row: Row) -> FlatRow:
    rate = row.rate(row.work.payload_bytes)
    return {"algorithm_gb_per_s": rate, "bus_gb_per_s": _bus_gb_per_s(row), **rank_columns(row)}


def _notes(rows: list[Row]) -> Iterator[str]:
    for row in (row for row in rows if row.timing):
        yield "time is the slowest rank's; GB/s is the size over it (algorithm bandwidth)."
        if row.runtime and _bus_gb_per_s(row) is None:
            yield f"{row.entry.label} is {row.runtime.exchange}, so it has no bus bandwidth."
        yield from host_notes(row)


_COLUMNS = [*TIMES, *RATES, precise("bus GB/s", lambda row, _: _bus_gb_per_s(row)), FIRST, *TAILS]
_CHECKED = "On every rank, every element of the sum was right."
REPORT = KindReport(lambda rows: _COLUMNS, _flat, checked=_CHECKED, notes=_notes, topics=[BY_SIZE])
