"""The columns that tables of several kinds have, and what a kind declares its own with."""

from collections.abc import Callable
from typing import Any

from dlbench.report import numbers
from dlbench.report.gpu import busy_share
from dlbench.report.table import Column
from dlbench.results.records import Work
from dlbench.results.rows import Row
from dlbench.results.timing import Timing


def timed(heading: str, cell: Callable[[Row, Timing], str], **layout: Any) -> Column:
    return Column(heading, lambda row: cell(row, row.timing) if row.timing else "", **layout)


def seconds(heading: str, time_s: Callable[[Timing], float | None], **layout: Any) -> Column:
    """Declares a column of a further time, which by default moves to the second panel."""

    def cell(row: Row, timing: Timing) -> str:
        return numbers.duration(value) if (value := time_s(timing)) else ""

    return timed(heading, cell, **{"overflow": "moves", **layout})


def precise(
    heading: str,
    value: Callable[[Row, Timing], float | None],
    spell: Callable[[float, int], str] = numbers.significant,
    **layout: Any,
) -> Column:
    """Declares a column with the digits that the time's interval supports."""

    def cell(row: Row, timing: Timing) -> str:
        figure = value(row, timing)
        return spell(figure, numbers.supported_digits(timing.time_s)) if figure else ""

    return timed(heading, cell, **{"brief": True, **layout})


def _rate(heading: str, unit: str, amount: Callable[[Work], int | None]) -> Column:
    return precise(
        heading, lambda row, _: row.rate(amount(row.work)) if row.work.rate == unit else 0
    )


def _memory(row: Row, timing: Timing) -> str:
    peak = row.gpu.peak_memory_bytes if row.gpu else timing.peak_resident_bytes
    return numbers.size(peak) if peak else ""


def _device(row: Row, timing: Timing) -> str:
    if timing.device is None:
        return ""
    time_s = timing.device.time_s
    text = numbers.duration(time_s.value, numbers.supported_digits(time_s))
    return numbers.with_uncertainty(text, time_s)


def _verdict(row: Row) -> str:
    if row.regression and row.timing:
        return "REGRESSION"
    if row.is_inexact:
        return row.mark
    if row.served and row.served.flaw == "overloaded":
        return "overloaded"
    if row.withheld:
        return "no verdict"
    return row.verdict or ("baseline" if row.baseline == row.entry.name and row.timing else "")


TIMES = [
    precise("time", lambda _, timing: timing.time_s.value, numbers.duration),
    timed("±", lambda _, timing: numbers.uncertainty(timing.time_s), dispensable=1, brief=True),
    timed("device", _device, brief=True),
]
BUSY = timed(
    "busy",
    lambda _, timing: numbers.percent(busy_share(timing)),
    note=lambda _: "busy is the share of the time for which the GPU ran anything.",
)
METRIC = Column("metric", lambda row: row.metric if row.timing else "", left=True, brief=True)
RATES = [
    _rate("GFLOP/s", "flops", lambda work: work.flops),
    _rate("GB/s", "bytes", lambda work: work.moved_bytes),
]
SAMPLES_PER_S = precise("samples/s", lambda row, _: row.samples_per_s)
MEMORY = timed("memory", _memory, overflow="moves")
FIRST = seconds("first", lambda timing: timing.first_call_s, overflow="follows", dispensable=3)
TAILS = [
    seconds("p90", lambda timing: timing.percentiles_s.get(90)),
    seconds("p99", lambda timing: timing.percentiles_s.get(99)),
]
CONTENDED = timed(
    "contended", lambda _, timing: numbers.percent(timing.contended), overflow="moves", brief=True
)
RATIO = Column(
    "ratio [95%]",
    lambda row: numbers.ratio_with_interval(row.ratio) if row.ratio else "",
    left=True,
    brief=True,
)
VERDICT = Column("verdict", _verdict, left=True, brief=True)
CHECK = Column(
    "check",
    lambda row: "" if row.is_inexact or row.reported else row.mark,
    left=True,
    overflow="moves",
    brief=True,
)
