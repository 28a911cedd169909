"""A kernel's rate, its share of the roofline, and its time against another axis's."""

from collections.abc import Iterator

from dlbench.report import numbers
from dlbench.report.columns import FIRST, RATES, TIMES
from dlbench.report.fastest import fastest
from dlbench.report.kinds.kernel_charts import KERNEL_TOPICS
from dlbench.report.kinds.kind import KindReport
from dlbench.report.table import Column
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import MARGIN, verdict

ROOF = Column(
    "roof",
    lambda row: numbers.percent(row.roofline_share),
    dispensable=2,
    note=lambda row: (
        f"roof is the share of what this machine's {row.roofline and row.roofline.instruction_set} "
        "arithmetic or its memory allows."
    ),
)


def _columns(rows: list[Row]) -> list[Column]:
    anchors = {f"vs {anchor.parameter} {anchor.value}" for row in rows if (anchor := row.anchored)}
    against = Column(
        min(anchors, default=""),
        lambda row: numbers.ratio_in_brief(row.anchored.ratio) if row.anchored else "",
        brief=True,
    )
    return [*TIMES, *RATES, ROOF, FIRST, against]


def _axes(rows: list[Row]) -> Iterator[str]:
    found = [(r, r.anchored) for r in rows if r.anchored and r.anchored.parameter == "axis"]
    for label, members in grouped(found, lambda item: item[0].entry.label).items():
        if slower := [item for item in members if verdict(item[1].ratio, MARGIN) == "slower"]:
            row, worst = max(slower, key=lambda item: item[1].ratio.value)
            axis, shape, way = map(row.entry.parameters.get, ("axis", "shape", "pass"))
            yield (
                f"In {label}, axis {axis} takes up to {numbers.times(worst.ratio)} the time of "
                f"axis {worst.value}, with shape {shape}, pass {way}."
            )


REPORT = KindReport(
    _columns, answer=lambda rows: [*fastest(rows), *_axes(rows)], topics=KERNEL_TOPICS
)
