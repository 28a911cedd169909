"""Times, and ratios to the baseline."""

from collections.abc import Callable, Iterator, Sequence

from dlbench.report.cases import describe_case, who
from dlbench.report.charts.chart import Axis, Chart, Panel, Point, Style
from dlbench.report.charts.series import series_of, time_of
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate

MOST_CATEGORIES = 24
_MOST_MARKS = 120


def time_axis(label: str, rows: Sequence[Row]) -> Axis:
    times_s = [time_of(row).value for row in rows]
    metrics = {row.metric for row in rows}
    if "device" in metrics:
        label += ", on the device" + (" where that was asked for" if "wall" in metrics else "")
    return Axis(label, "seconds", log=max(times_s) > 5 * min(times_s))


def by_case(
    title: str, rows: Sequence[Row], figures: dict[Axis, Callable[[Row], Estimate | None]]
) -> Chart:
    """A panel for each figure. Cases that are too many to name are lined up by their time."""
    cases = list(grouped(rows, lambda row: row.entry.case).values())
    curves = grouped(rows, who)
    if len(curves) == 1 and len({row.entry.parameters.get("transport") for row in rows}) > 1:
        curves = grouped(rows, lambda row: who(row, str(row.entry.parameters["transport"])))
    style: Style = "dots"
    if len(cases) == 1:  # Each row gets a line, under its own name.
        cases, along = list(curves.values()), Axis(categories=list(curves))
    elif len(cases) <= MOST_CATEGORIES and len(cases) * len(curves) <= _MOST_MARKS:
        describe = describe_case(rows)[1]
        along = Axis(categories=[describe(case[0]) for case in cases])
    else:
        style, along = "scatter", Axis(f"{len(cases):,} cases, from the shortest to the longest")
        cases.sort(key=lambda members: min(time_of(row).value for row in members))
    places = {id(row): place for place, case in enumerate(cases) for row in case}
    panels = []
    for values, figure in figures.items():

        def point(row: Row, figure: Callable[[Row], Estimate | None] = figure) -> Point | None:
            return (places[id(row)], value) if (value := figure(row)) else None

        if series := series_of(curves, point):
            panels.append(Panel(along, values, series, 1 if values.unit == "ratio" else None))
    return Chart(title, style, panels)


def _ratio_of(row: Row) -> Estimate | None:
    """A contended ratio has no interval, and its bare dot would look like a sure one."""
    return None if row.spoiled_by else row.ratio


def times_and_ratios(rows: Sequence[Row], timed: Callable[[Row], str]) -> Iterator[Chart]:
    """A sweep over a transfer's sizes has a chart of its own instead."""
    for members in grouped(rows, lambda row: row.entry.benchmark).values():
        if len(members) < 2 or len({row.work.payload_bytes for row in members}) > 1:
            continue
        baselines = {row.baseline for row in members if row.ratio and row.baseline}
        baseline = min(baselines) if len(baselines) == 1 else "the baseline"
        time = time_axis(timed(members[0]), members)
        ratio = Axis(f"time over that of {baseline}; lower is faster", "ratio", log=True)
        yield by_case(describe_case(members)[0], members, {time: time_of, ratio: _ratio_of})
