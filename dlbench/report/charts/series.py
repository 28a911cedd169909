"""From rows to the series of a chart."""

from collections.abc import Callable, Iterator, Sequence

from dlbench.report.cases import describe_case, facts_of, who
from dlbench.report.charts.chart import Point, Series
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate

_MOST_CURVES = 8
Curves = dict[str, list[Row]]


def time_of(row: Row) -> Estimate:
    assert row.timing is not None
    return row.timing.metric_s


def rate_of(row: Row, amount: float) -> Estimate:
    """`amount` over the row's time."""
    return inverse(time_of(row), amount)


def inverse(own: Estimate, amount: float = 1) -> Estimate:
    return Estimate(
        amount / own.value, own.high and amount / own.high, own.low and amount / own.low
    )


def colour_keys(curves: Curves) -> dict[str, str]:
    """Each curve's framework or, where one framework is on several transports, its transport."""
    frameworks = {name: own[0].entry.framework for name, own in curves.items()}
    transports = {
        name: {row.entry.parameters.get("transport") for row in own} for name, own in curves.items()
    }
    if len(set(frameworks.values())) > 1 or any(
        len(own) > 1 or None in own for own in transports.values()
    ):
        return frameworks
    return {name: str(own.pop()) for name, own in transports.items()}


def series_of(curves: Curves, point: Callable[[Row], Point | None]) -> list[Series]:
    keys = colour_keys(curves)
    found = [
        Series(name, keys[name], sorted(filter(None, map(point, own)), key=_place))
        for name, own in curves.items()
    ]
    return [series for series in found if series.points]


def _place(point: Point) -> float:
    return point[0]


def sweeps(
    rows: Sequence[Row], along: Sequence[str], together: Sequence[str] = (), least: int = 2
) -> Iterator[tuple[str, Curves]]:
    """A title and the curves of each chart. A curve's rows differ only in `along`.

    Too many for one chart are parted by their other parameters, but for those in `together`.
    """
    for own in grouped(rows, lambda row: row.entry.benchmark).values():
        found = grouped(own, lambda row: (who(row), *facts_of(row, along).items())).values()
        curves = [curve for curve in found if len(curve) >= least]
        charts = [curves] if curves else []
        if len(curves) > _MOST_CURVES:
            apart = grouped(curves, lambda c: tuple(facts_of(c[0], [*along, *together]).items()))
            charts = list(apart.values())
        for chart in charts:
            title, describe = describe_case([curve[0] for curve in chart], along)
            yield title, {who(curve[0], describe(curve[0])): curve for curve in chart}
