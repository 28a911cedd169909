"""A group's raw samples, in the order in which they were taken."""

from dlbench.report.cases import describe_case, who
from dlbench.report.charts.chart import Axis, Chart, Panel, Point, Series, exactly
from dlbench.report.charts.series import colour_keys
from dlbench.results.records import Group, Measured
from dlbench.results.rows import summarise

_MOST_ROWS = 12


def _points(measured: Measured) -> list[Point]:
    points: list[Point] = []
    for replicate in measured.replicates:
        for turn in replicate.turns:
            at_s = turn.start_s
            for time_ns in turn.wall_ns:
                points.append((at_s, exactly(time_ns / replicate.calls / 1e9)))
                at_s += time_ns / 1e9
    return points


def samples(group: Group) -> Chart:
    shown = [
        (measured, row)
        for measured, row in zip(group.rows, summarise(group), strict=True)
        if row.timing and not row.entry.layers
    ][:_MOST_ROWS]
    title, describe = describe_case([row for _, row in shown])
    named = {who(row, describe(row)): (measured, row) for measured, row in shown}
    keys = colour_keys({name: [row] for name, (_, row) in named.items()})
    series = [
        Series(name, keys[name], points)
        for name, (measured, _) in named.items()
        if (points := _points(measured))
    ]
    values = Axis("one call", "seconds", log=True)
    return Chart(title, "scatter", [Panel(Axis("seconds since the group began"), values, series)])
