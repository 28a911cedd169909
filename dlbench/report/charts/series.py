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
    """Divides `amount` by the row's time."""
    return inverse(time_of(row), amount)


def inverse(estimate: Estimate, amount: float = 1) -> Estimate:
    return Estimate(
        amount / estimate.value,
        estimate.high and amount / estimate.high,
        estimate.low and amount / estimate.low,
    )


def colour_keys(curves: Curves) -> dict[str, str]:
    """Colours curves by their framework or, if one has several transports, by transport."""
    frameworks = {name: curve[0].entry.framework for name, curve in curves.items()}
    transports = {
        name: {row.entry.parameters.get("transport") for row in curve}
        for name, curve in curves.items()
    }
    if len(set(frameworks.values())) > 1 or any(
        len(transport) > 1 or None in transport for transport in transports.values()
    ):
        return frameworks
    return {name: str(transport.pop()) for name, transport in transports.items()}


def series_of(curves: Curves, point: Callable[[Row], Point | None]) -> list[Series]:
    keys = colour_keys(curves)
    found = [
        Series(name, keys[name], sorted(filter(None, map(point, curve)), key=_place))
        for name, curve in curves.items()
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
    for members in grouped(rows, lambda row: row.entry.benchmark).values():
        found = grouped(members, lambda row: (who(row), *facts_of(row, along).items())).values()
        curves = [curve for curve in found if len(curve) >= least]
        charts = [curves] if curves else []
        if len(curves) > _MOST_CURVES:
            apart = grouped(curves, lambda c: tuple(facts_of(c[0], [*along, *together]).items()))
            charts = list(apart.values())
        for chart in charts:
            title, describe = describe_case([curve[0] for curve in chart], along)
            yield title, {who(curve[0], describe(curve[0])): curve for curve in chart}
