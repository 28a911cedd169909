"""A language model's prefill and decode: tokens a second, and what bounds them."""

from collections.abc import Iterator

from dlbench.report import numbers
from dlbench.report.charts.chart import Axis, Chart, Panel, Point
from dlbench.report.charts.series import series_of, sweeps, time_of
from dlbench.report.kinds.kind import ChartTopic, FlatRow
from dlbench.report.table import Column
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row

LEADS = {"prefill": "The first token (prefill)", "decode": "Each later token (decode)"}
_TIMES = {"prefill": "time to the first token", "decode": "time for each later token"}


def _tokens_per_s(row: Row) -> float | None:
    return row.work.tokens / time_of(row).value if row.work.tokens and row.timing else None


def _bandwidth_share(row: Row) -> float | None:
    facts, limit = row.runtime and row.runtime.module, row.roofline and row.roofline.bytes_per_s
    if not (row.timing and facts and facts.read_bytes and limit):
        return None
    return facts.read_bytes / limit / time_of(row).value


COLUMNS = [
    Column(
        "tokens/s",
        lambda row: numbers.significant(rate, 3) if (rate := _tokens_per_s(row)) else "",
        brief=True,
    ),
    Column(
        "roof",
        lambda row: numbers.percent(_bandwidth_share(row)),
        note=lambda row: (
            "roof is the share of this machine's memory bandwidth, which bounds decode: each token "
            "reads the weights and the cache."
        ),
    ),
]


def flat(row: Row) -> FlatRow:
    found: FlatRow = {"tokens_per_s": _tokens_per_s(row), "bandwidth_share": _bandwidth_share(row)}
    return found if row.work.tokens else {}


def caveats(rows: list[Row]) -> Iterator[str]:
    modes = {row.entry.parameters.get("mode") for row in rows if row.work.tokens and row.timing}
    if told := [f"{mode} is the {time}" for mode, time in _TIMES.items() if mode in modes]:
        yield f"{'; '.join(told)}. The sequence length is the context."
        yield "The logits are compared less their mean, which a softmax ignores."


def _at_context(row: Row) -> Point:
    return int(row.entry.parameters["sequence_length"]), time_of(row)


def _against_context(rows: list[Row]) -> Iterator[Chart]:
    generating = [row for row in rows if row.work.tokens]
    for mode, same in grouped(generating, lambda row: str(row.entry.parameters["mode"])).items():
        for title, curves in sweeps(same, ["sequence_length"]):
            along = Axis("tokens of context", "count")
            panel = Panel(along, Axis(_TIMES[mode], "seconds"), series_of(curves, _at_context), 0)
            yield Chart(title, "lines", [panel])


TOPIC = ChartTopic(
    "Token time against context",
    "Lower is faster. One context was measured after another, so the lines also hold any drift.",
    _against_context,
)
