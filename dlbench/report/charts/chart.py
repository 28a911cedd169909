"""A chart, as data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dlbench.stats.intervals import Estimate

Unit = Literal["seconds", "bytes", "count", "ratio", "share", "error", "plain"]
# The first three lie on their side, with a category on each line.
Style = Literal["dots", "bars", "stacks", "lines", "scatter"]
Point = tuple[float, Estimate]  # Its place, or the number of its category; and its value.


@dataclass(frozen=True)
class Axis:
    label: str = ""
    unit: Unit = "plain"
    log: bool = False
    categories: Sequence[str] = ()
    ticks: Sequence[float] = ()  # By default, round numbers.


@dataclass(frozen=True)
class Series:
    name: str
    framework: str  # It gives the colour. A transport may stand in its place.
    points: Sequence[Point]


@dataclass(frozen=True)
class Guide:
    """A grey line through its points, with its text at the last."""

    points: Sequence[tuple[float, float]]
    text: str = ""


@dataclass(frozen=True)
class Panel:
    along: Axis
    values: Axis
    series: Sequence[Series]
    level: float | None = None  # A value that is always in view: 1 for ratios, or 0.
    guides: Sequence[Guide] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    style: Style
    panels: Sequence[Panel]
    caption: str = ""  # How to read it, and where it was measured.


def exactly(value: float) -> Estimate:
    """A figure that has no interval."""
    return Estimate(value, None, None)
