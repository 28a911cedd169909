"""Whole models: throughput, training, scaling, and the kernels of a step."""

from collections.abc import Iterator, Sequence

from dlbench.report.breakdown import UNACCOUNTED, describe_steps, ranked_kernels, title_of
from dlbench.report.cases import describe_case, who
from dlbench.report.charts.chart import Axis, Chart, Panel, Point, Series, exactly
from dlbench.report.charts.series import Curves, inverse, rate_of, series_of, sweeps
from dlbench.report.charts.times import MOST_CATEGORIES
from dlbench.report.kinds.kind import ChartTopic
from dlbench.results.breakdown import Breakdown
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate

_PHASES = {
    "compute": "compute",
    "communication": "communication left exposed",
    "waiting": "wait for the slowest rank",
}


def scaling_efficiency(row: Row) -> Estimate | None:
    """Samples a second for each rank, over the same at the fewest ranks."""
    return inverse(row.anchored.ratio) if row.anchored else None


def _count(row: Row, parameter: str) -> int:
    value = row.entry.parameters.get(parameter)
    return value if isinstance(value, int) and value > 0 else 0


def _throughput(curves: Curves, parameter: str) -> Panel:
    def point(row: Row) -> Point:
        return _count(row, parameter), rate_of(row, row.work.samples or 0)

    ticks = sorted({_count(row, parameter) for curve in curves.values() for row in curve})
    along = Axis(parameter.replace("_", " "), log=True, ticks=ticks)
    return Panel(along, Axis("samples a second"), series_of(curves, point), level=0)


def throughputs(rows: Sequence[Row]) -> Iterator[Chart]:
    for parameter in ("batch_size", "threads"):
        models = [row for row in rows if _count(row, parameter)]
        for title, curves in sweeps(models, [parameter]):
            yield Chart(title, "lines", [_throughput(curves, parameter)])


def _by_epoch(row: Row, figure: str) -> list[Point]:
    if row.reported:
        found = [(epoch.number, getattr(epoch, figure)) for epoch in row.reported.epochs]
    else:
        epochs = row.training.epochs if row.training else []
        found = [(number, getattr(epoch, figure)) for number, epoch in enumerate(epochs, 1)]
    return [(number, exactly(value)) for number, value in found if value is not None]


def losses(rows: Sequence[Row]) -> Iterator[Chart]:
    """Charts the loss by epoch, also for tool scripts, whose rows have no time."""
    trained = [row for row in rows if len(_by_epoch(row, "loss")) > 1]
    axes = [  # Each figure, and whether it is of the rows whose loss is a perplexity.
        ("loss", False, Axis("mean training loss")),
        ("accuracy", False, Axis("test accuracy", "share")),
        ("loss", True, Axis("training perplexity")),
        ("perplexity", True, Axis("validation perplexity")),
    ]
    for title, curves in sweeps(trained, [], least=1):
        panels = []
        for figure, perplexities, values in axes:
            series = [
                Series(name, curve[0].entry.framework, points)
                for name, curve in curves.items()
                if perplexities == bool(curve[0].reported and curve[0].reported.loss_is_perplexity)
                and (points := _by_epoch(curve[0], figure))
            ]
            ticks = sorted({number for item in series for number, _ in item.points})
            panels += [Panel(Axis("epoch", ticks=ticks), values, series)] if series else []
        yield Chart(title, "lines", panels)


def _efficiency(curves: Curves, along: Axis) -> Panel:
    def point(row: Row) -> Point | None:
        ranks = _count(row, "ranks")
        share = exactly(1) if ranks == along.ticks[0] else scaling_efficiency(row)
        return (ranks, share) if share else None

    return Panel(along, Axis("scaling efficiency", "share"), series_of(curves, point), level=0)


def scaling(rows: Sequence[Row]) -> Iterator[Chart]:
    spread = [row for row in rows if _count(row, "ranks")]
    for title, curves in sweeps(spread, ["ranks"]):
        panels = [_throughput(curves, "ranks")]
        if any(scaling_efficiency(row) for curve in curves.values() for row in curve):
            panels.append(_efficiency(curves, panels[0].along))
        yield Chart(title, "lines", panels)
    split = [row for row in spread if row.timing and "compute" in row.timing.phases_s]
    for members in grouped(split, lambda row: row.entry.benchmark).values():
        for start in range(0, len(members), MOST_CATEGORIES):
            yield _split(members[start : start + MOST_CATEGORIES])


def _split(rows: list[Row]) -> Chart:
    title, describe = describe_case(rows)
    series = [
        Series(name, row.entry.framework, [(place, exactly(row.timing.phases_s.get(phase, 0)))])
        for phase, name in _PHASES.items()
        for place, row in enumerate(rows)
        if row.timing
    ]
    along = Axis(categories=[who(row, describe(row)) for row in rows])
    return Chart(title, "stacks", [Panel(along, Axis("one step", "seconds"), series)])


def step_kernels(steps: Sequence[Breakdown]) -> Chart:
    kernels = ranked_kernels(steps)
    series = []
    for step in steps:
        amounts = enumerate([*map(step.at_least, kernels), step.unaccounted])
        points = [(place, amount.estimate()) for place, amount in amounts]
        series.append(Series(step.name, step.step.entry.framework, points))
    failed = {part.entry.benchmark for step in steps for part in step.unmeasured}
    names = [
        title_of(kernel) + (" (not all measured)" if kernel in failed else "") for kernel in kernels
    ]
    along, values = Axis(categories=[*names, UNACCOUNTED]), Axis("in one step", "seconds")
    return Chart(describe_steps(steps), "bars", [Panel(along, values, series, level=0)])


LOSSES = ChartTopic(
    "Loss by epoch",
    "dlbench's frameworks start from the same weights and take the same batches, so their "
    "curves may hide one another.",
    losses,
)
MODEL_TOPICS = [
    ChartTopic("Throughput", "Against batch size and threads. Higher is faster.", throughputs),
    LOSSES,
    ChartTopic(
        "Scaling and communication",
        "Efficiency is each rank's rate, over the same with the fewest ranks. The parts of a "
        "step are medians, with no interval.",
        scaling,
    ),
]
