"""Kernels' rates: against size, by BatchNorm's axis, and under the roofline."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from dlbench.report import numbers
from dlbench.report.cases import describe_case, facts_of, who
from dlbench.report.charts.chart import Axis, Chart, Guide, Panel, Point
from dlbench.report.charts.series import rate_of, series_of, sweeps
from dlbench.report.kinds.kind import ChartTopic
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.specs.options import Value

_LEAST_SIZES = 3
_LEAST_SPAN = 4
_MACHINE_SETTINGS = ("dtype", "device", "threads")
_SETTINGS = ("pass", "mode", *_MACHINE_SETTINGS, "vendor_kernels", "execution", "cache", "context")


def _settings(given: Mapping[str, Value], names: Sequence[str]) -> tuple[Value | None, ...]:
    return tuple(map(given.get, names))


def _size(row: Row) -> int:
    return (row.work.moved_bytes if row.work.rate == "bytes" else row.work.flops) or 0


def _rate(row: Row) -> Point:
    return _size(row), rate_of(row, _size(row) / 1e9)


def rates_by_size(rows: Sequence[Row]) -> Iterator[Chart]:
    found = grouped(
        filter(_size, rows), lambda r: (r.entry.benchmark, _settings(r.entry.parameters, _SETTINGS))
    )
    for members in found.values():
        sizes = set(map(_size, members))
        if len(sizes) < _LEAST_SIZES or max(sizes) < _LEAST_SPAN * min(sizes):
            continue
        if members[0].work.rate == "bytes":
            along, unit = Axis("bytes read and written in a call", "bytes", log=True), "GB/s"
        else:
            along, unit = Axis("operations in a call", "count", log=True), "GFLOP/s"
        panel = Panel(along, Axis(unit), series_of(grouped(members, who), _rate), level=0)
        yield Chart(describe_case(members)[0], "scatter", [panel])


def batchnorm_axes(rows: Sequence[Row]) -> Iterator[Chart]:
    members = [row for row in rows if row.entry.benchmark == "batchnorm" and _size(row)]
    for same in grouped(members, lambda row: tuple(facts_of(row, ["axis"]).items())).values():
        axes = list(dict.fromkeys(facts_of(row)["axis"] for row in same))
        for title, curves in sweeps(same, ["axis"]):

            def point(row: Row, axes: list[str] = axes) -> Point:
                return axes.index(facts_of(row)["axis"]), _rate(row)[1]

            along = Axis(categories=[f"axis {axis}" for axis in axes])
            panel = Panel(along, Axis("GB/s; higher is faster"), series_of(curves, point), level=0)
            yield Chart(title, "bars", [panel])


def _under_roof(row: Row) -> Point:
    flops = row.work.flops or 0
    return flops / (row.work.moved_bytes or 1), rate_of(row, flops / 1e9)


def rooflines(rows: Sequence[Row]) -> Iterator[Chart]:
    placed = [row for row in rows if row.roofline_share and row.work.flops and row.work.moved_bytes]
    for members in grouped(
        placed, lambda row: _settings(row.entry.asked, _MACHINE_SETTINGS)
    ).values():
        several = len({row.entry.benchmark for row in members}) > 1
        curves = grouped(members, (lambda row: who(row, row.entry.benchmark)) if several else who)
        panel = Panel(
            Axis("operations for each byte read or written", log=True),
            Axis("GFLOP/s", log=True),
            series_of(curves, _under_roof),
            guides=_roofs(members),
        )
        yield Chart(f"Roofline; {describe_case(members)[0]}", "scatter", [panel])


def _roofs(rows: list[Row]) -> list[Guide]:
    """Bandwidth was probed at each case's size, so it has a best and a worst."""
    limits = [row.roofline for row in rows if row.roofline]
    peak = statistics.median(limit.flop_per_s or 0 for limit in limits) / 1e9
    top = f"{numbers.significant(peak, 3)} GFLOP/s ({limits[0].instruction_set})"
    places = [_under_roof(row)[0] for row in rows]
    if not (rates := [limit.bytes_per_s / 1e9 for limit in limits if limit.bytes_per_s]):
        return [Guide([(min(places) / 2, peak), (max(places) * 2, peak)], top)]
    slopes = [max(rates), min(rates)][: 1 + (max(rates) > 1.5 * min(rates))]
    left = min(*places, peak / max(rates) / 2) / 2
    right = max(*places, peak / min(rates) * 4) * 2
    rate = " to ".join(numbers.significant(slope, 2) for slope in reversed(slopes)) + " GB/s"
    return [
        Guide([(peak / max(rates), peak), (right, peak)], top),
        *(
            Guide([(left, left * slope), (peak / slope, peak)], text)
            for slope, text in zip(slopes, [rate, ""], strict=False)
        ),
    ]


KERNEL_TOPICS = [
    ChartTopic(
        "Rate against size",
        "Higher is faster. Cases of one size may differ in shape.",
        rates_by_size,
    ),
    ChartTopic(
        "BatchNorm by axis", "The same bytes, with the channels on another axis.", batchnorm_axes
    ),
    ChartTopic(
        "Roofline",
        "The flat line is this machine's peak arithmetic. The slopes are its memory bandwidth, "
        "at the best and the worst of these cases' sizes.",
        rooflines,
    ),
]
