"""What a kind of workload may add to the reports."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dlbench.report.cases import phrase_of
from dlbench.report.charts.chart import Chart
from dlbench.report.columns import FIRST, RATES, TIMES
from dlbench.report.fastest import fastest
from dlbench.report.table import Column, Table
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate

Cell = str | int | float | bool | None
FlatRow = dict[str, Cell]
Sentences = Callable[[list[Row]], Iterable[str]]


@dataclass(frozen=True)
class ChartTopic:
    title: str
    guide: str  # How to read it.
    charts: Callable[[list[Row]], Iterable[Chart]]  # Given the rows that are `ok`.


@dataclass(frozen=True)
class KindReport:
    """Says how a kind is reported. Its functions are given rows of that kind alone."""

    columns: Callable[[list[Row]], Sequence[Column]] = lambda rows: [*TIMES, *RATES, FIRST]
    flat: Callable[[Row], FlatRow] = lambda row: {}  # Its own columns in CSV and `dlbench.load`.
    timed: str = "one call"
    versus: str = "framework"  # What usually tells its rows apart, and so goes without saying.
    phrase: Callable[[dict[str, str]], str] = phrase_of  # Names a case, given its parameters.
    checked: str = ""  # What its check proves, if that is not a small error.
    summary: Sentences = lambda rows: ()  # The first notes under a table.
    caveats: Sentences = lambda rows: ()  # Those after what was checked.
    notes: Sentences = lambda rows: ()  # The last.
    answer: Sentences = fastest
    tables: Callable[[list[Row]], Iterable[Table]] = lambda rows: ()  # After the main one.
    findings: Sentences = lambda rows: ()  # For the page, beyond the answer.
    topics: Sequence[ChartTopic] = ()
    shows_command: bool = False  # In Markdown, where a reader may want to repeat the run.


def bounds(estimate: Estimate | None, name: str, unit: str = "") -> FlatRow:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return dict(zip([f"{name}{end}{unit}" for end in ("", "_low", "_high")], values, strict=True))


def rank_columns(row: Row) -> FlatRow:
    runtime = row.runtime
    hosts = " ".join(rank.host for rank in runtime.ranks) if runtime else None
    return {"exchange": runtime.exchange if runtime else None, "rank_hosts": hosts}


def host_notes(row: Row) -> Iterator[str]:
    hosts = {rank.host: rank for rank in row.runtime.ranks} if row.runtime else {}
    for name, rank in hosts.items() if len(hosts) > 1 else ():
        yield f"{name}: {rank.hostname}, {rank.machine.cpu}, {rank.machine.processors} processors"
