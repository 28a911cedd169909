"""A tool script's own figures."""

from collections.abc import Callable, Iterator
from typing import Any

from dlbench.report import numbers
from dlbench.report.kinds.kind import FlatRow, KindReport
from dlbench.report.kinds.model_charts import LOSSES
from dlbench.report.table import Caution, Column
from dlbench.results.records import Reported
from dlbench.results.rows import Row


def _reported(heading: str, time_s: Callable[[Reported], float], **layout: Any) -> Column:
    return Column(
        heading,
        lambda row: numbers.duration(time_s(row.reported), 3) if row.reported else "",
        **layout,
    )


def _perplexity(row: Row) -> float | None:
    return row.reported.epochs[-1].perplexity if row.reported and row.reported.epochs else None


def _flat(row: Row) -> FlatRow:
    marked = row.reported.loss_is_perplexity if row.reported else None
    return {"perplexity": _perplexity(row), "loss_is_perplexity": marked}


_COLUMNS = [
    _reported("time", lambda reported: reported.batch_s, brief=True),
    Column("samples/s", lambda row: numbers.significant(row.samples_per_s or 0, 3), brief=True),
    _reported("total", lambda reported: reported.total_s, overflow="moves"),
    _reported("mean batch", lambda reported: reported.batch_s, overflow="moves"),
    Column(
        "perplexity",
        lambda row: numbers.significant(value, 4) if (value := _perplexity(row)) else "",
        overflow="moves",
    ),
]


def _caveats(rows: list[Row]) -> Iterator[str]:
    for entry in (row.entry for row in rows if row.reported):
        whose = f"{entry.label}'s figures are self-reported by {entry.where}"
        yield Caution(f"{whose}, and unverified, so they get no verdict.")
    for entry in (row.entry for row in rows if row.reported and row.reported.loss_is_perplexity):
        yield Caution(f"{entry.label}'s loss is a training perplexity, and not a cross-entropy.")


REPORT = KindReport(lambda rows: _COLUMNS, _flat, caveats=_caveats, topics=[LOSSES])
