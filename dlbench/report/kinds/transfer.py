"""A transfer's parts and tails, and the summary and chart of a sweep over sizes."""

from collections.abc import Callable, Iterator

from dlbench.report import numbers
from dlbench.report.cases import facts_of, phrase_of
from dlbench.report.charts.chart import Axis, Chart, Panel, Point
from dlbench.report.charts.series import rate_of, series_of, sweeps, time_of
from dlbench.report.columns import FIRST, RATES, TAILS, TIMES, seconds
from dlbench.report.fastest import fastest, left_out
from dlbench.report.kinds.kind import ChartTopic, FlatRow, KindReport
from dlbench.report.ranking import contenders, rival_sets
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.specs.sizes import spell_size
from dlbench.specs.transfer import SINGLE_MESSAGES
from dlbench.stats.intervals import Estimate, geometric_mean
from dlbench.stats.link import fit_link, leading_ranges

_PHASES = ("serialise", "transfer", "deserialise")
_MAPPED_BYTES = 128 << 10  # From here on, glibc may take a block straight from the kernel.


def _tcp_share(row: Row) -> float | None:
    """Divides a row's rate by that of the plain socket that was interleaved with it."""
    return 1 / row.anchored.ratio.value if row.anchored else None


def _phase(name: str) -> Column:
    return seconds(name, lambda timing: timing.phases_s.get(name))


_COLUMNS = [
    *(*TIMES, *RATES, FIRST),
    Column("of tcp", lambda row: numbers.percent(_tcp_share(row))),
    *(*TAILS, *map(_phase, _PHASES)),
    seconds("connect", lambda timing: timing.connect_s),
]


def _flat(row: Row) -> FlatRow:
    percentiles = row.timing.percentiles_s if row.timing else {}
    return {
        "median_s": percentiles.get(50),
        "p90_s": percentiles.get(90),
        "p99_s": percentiles.get(99),
        "tcp_share": _tcp_share(row),
        "connect_s": row.timing.connect_s if row.timing else None,
        **dict.fromkeys(f"{name}_s" for name in _PHASES),
    }


def _sweeps_dtype(rows: list[Row]) -> bool:
    """An odd size is uint8 whatever was asked for, and still belongs to the sweep of sizes."""
    return len({row.entry.parameters.get("dtype") for row in rows} - {"uint8"}) > 1


def _sweeps(rows: list[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Yields what tells each sweep over sizes from the others, and its rows by size."""
    apart = ["size", "transport", *([] if _sweeps_dtype(rows) else ["dtype"])]

    def facts(row: Row) -> tuple[str, ...]:
        return row.entry.label, *(phrase_of({k: v}) for k, v in facts_of(row, apart).items())

    found = grouped((row for row in rows if row.timing), facts)
    for sweep, members in found.items():
        telling = ", ".join(fact for fact in sweep if any(fact not in other for other in found))
        where = f" ({telling})" if telling else ""
        yield where, sorted(members, key=lambda row: row.work.payload_bytes or 0)


def _fitted(rows: list[Row]) -> list[str]:
    return [f"Fitted{where}: {fit}" for where, sweep in _sweeps(rows) for fit in _fits(sweep)]


def _answer(rows: list[Row]) -> list[str]:
    found = [(where, text) for where, sweep in _sweeps(rows) for text in _fastest(sweep)]
    texts = [f"Over gRPC{where}, nothing clearly beats {text}." for where, text in found]
    return [*texts, *left_out(rival_sets(rows))] if texts else list(fastest(rows))


def _transport(row: Row) -> str:
    return str(row.entry.parameters.get("transport"))


def _gigabytes(bytes_per_s: float, digits: int) -> str:
    return numbers.significant(bytes_per_s / 1e9, digits)


def _ranged(fitted: Estimate, spell: Callable[[float, int], str]) -> str:
    digits = min(3, numbers.supported_digits(fitted))
    value, low, high = (spell(end or 0, digits) for end in (fitted.value, fitted.low, fitted.high))
    return f"{value} [{low}, {high}]"


def _fits(rows: list[Row]) -> list[str]:
    fits = []
    for name in dict.fromkeys(map(_transport, rows)):
        timed = [(row.work, row.timing) for row in rows if _transport(row) == name and row.timing]
        link = fit_link(
            [work.moved_bytes or 0 for work, _ in timed],
            [geometric_mean(timing.medians_s) for _, timing in timed],
        )
        parts = [
            link.latency_s and f"a latency of {_ranged(link.latency_s, numbers.duration)}",
            link.bytes_per_s and f"{_ranged(link.bytes_per_s, _gigabytes)} GB/s",
        ]
        if any(parts):
            fits.append(f"{name} has {' and '.join(str(part) for part in parts if part)}.")
    return fits


def _leaders(rows: list[Row]) -> list[str]:
    best = set(map(_transport, contenders(rows)))
    return [name for name in dict.fromkeys(map(_transport, rows)) if name in best]


def _fastest(rows: list[Row]) -> list[str]:
    """Names the fastest transports, comparing only rows that were interleaved."""
    timed = (row for row in rows if row.timing and _transport(row) != "tcp")
    groups = grouped(timed, lambda row: (row.work.payload_bytes or 0, row.group))
    if len(groups) < 2 or all(len(set(map(_transport, group))) < 2 for group in groups.values()):
        return []
    sizes = [spell_size(size) for size, _ in groups]
    runs = leading_ranges([_leaders(group) for group in groups.values()])
    phrases = [f"{' or '.join(names)} from {sizes[start]}" for names, start in runs]
    return [", then ".join(phrases) + (f" to {sizes[-1]}" if len(runs) == 1 else "")]


def _allocator_notes(rows: list[Row]) -> Iterator[str]:
    def allocator(row: Row) -> object:
        return row.entry.parameters.get("allocator")

    timed = [row for row in rows if row.timing]
    whole = [row for row in timed if _transport(row) in SINGLE_MESSAGES]
    if any(allocator(row) == "usual" for row in whole) and len(whole) < len(timed):
        yield Caution(
            "With --allocator usual, protobuf and bytes have the stock allocator, and stream and "
            "tcp the keeping one. A ratio between those compares two things at once."
        )
    large = [row for row in timed if (row.work.payload_bytes or 0) >= _MAPPED_BYTES]
    if {allocator(row) for row in large if _transport(row) != "tcp"} == {"stock"}:
        yield (
            "With the stock allocator, gRPC's copies of a large tensor pay for page faults. "
            "--allocator stock,keeping --versus allocator shows what that costs."
        )


def _latency(row: Row) -> Point:
    return row.work.payload_bytes or 0, time_of(row)


def _bandwidth(row: Row) -> Point:
    size = row.work.payload_bytes or 0
    return size, rate_of(row, (row.work.moved_bytes or size) / 1e9)


def _by_size(sent: list[Row]) -> Iterator[Chart]:
    along = ["size"] if _sweeps_dtype(sent) else ["size", "dtype"]
    size = Axis("size of the tensor", "bytes", log=True)
    for title, curves in sweeps(sent, along, together=["transport"]):
        latency = Panel(size, Axis("latency", "seconds", log=True), series_of(curves, _latency))
        bandwidth = Panel(size, Axis("GB/s"), series_of(curves, _bandwidth), level=0)
        yield Chart(title, "lines", [latency, bandwidth])


BY_SIZE = ChartTopic("Latency and bandwidth", "Against the tensor's size.", _by_size)
REPORT = KindReport(
    lambda rows: _COLUMNS,
    _flat,
    versus="transport",
    checked="Every element that arrived matched what was sent.",
    summary=_fitted,
    notes=_allocator_notes,
    answer=_answer,
    findings=_fitted,
    topics=[BY_SIZE],
)
