"""Several files: each case's history on one machine, and one run against another."""

from collections.abc import Iterator, Sequence

from dlbench.report.cases import describe_case, who
from dlbench.report.charts.chart import Axis, Chart, Panel, Series
from dlbench.report.charts.series import time_of
from dlbench.report.charts.times import by_case, time_axis
from dlbench.results.collection import RunPair, StoredRun
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row


def histories(sources: Sequence[StoredRun]) -> Iterator[Chart]:
    """Charts each case over one machine's files, starting with the one that moved the most."""
    found = [(n, row) for n, source in enumerate(sources) for row in source.timed]
    cases = [
        history
        for history in grouped(found, lambda item: item[1].entry.case).values()
        if len({n for n, _ in history}) > 1
    ]
    for case in sorted(cases, key=_movement, reverse=True):
        runs = list(dict.fromkeys(n for n, _ in case))
        places = {id(row): runs.index(n) for n, row in case}
        rows = [row for _, row in case]
        series = [
            Series(name, same[0].entry.framework, [(places[id(r)], time_of(r)) for r in same])
            for name, same in grouped(rows, who).items()
        ]
        along = Axis(categories=[f"{sources[n].name} {sources[n].day}" for n in runs])
        panel = Panel(along, time_axis("time, as measured", rows), series)
        yield Chart(describe_case(rows)[0], "lines", [panel])


def _movement(case: list[tuple[int, Row]]) -> float:
    rows = grouped([row for _, row in case], who).values()
    times = [[time_of(row).value for row in members] for members in rows]
    return max(max(time) / min(time) for time in times)


def against(run_pair: RunPair) -> Iterator[Chart]:
    ratios = {id(p.new): p.shift.ratio() for p in run_pair.comparison.pairs if p.shift}
    rows = [pair.new for pair in run_pair.comparison.pairs if pair.shift]
    if rows:
        title = "; ".join(filter(None, [run_pair.title, describe_case(rows)[0]]))
        values = Axis("ratio of times; lower is faster", "ratio", log=True)
        yield by_case(title, rows, {values: lambda row: ratios[id(row)]})
