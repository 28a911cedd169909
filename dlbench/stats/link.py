"""A link's latency and bandwidth, and which transport leads at each size."""

import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.stats.intervals import Estimate

_LEAST_RANGE = 4  # Between closer sizes, the machine's drift would pass for a slope.
_WIDEST = 4  # An interval's high end over its low one.


@dataclass(frozen=True)
class LinkFit:
    """A transfer takes about `latency_s + size / bytes_per_s`."""

    latency_s: Estimate | None  # None if no size was small enough, or steady enough, to show it.
    bytes_per_s: Estimate | None  # Likewise, if none was large enough.


def _supported(value: float, low: float, high: float) -> Estimate | None:
    return Estimate(value, low, high) if 0 < low <= high <= _WIDEST * low else None


def fit_link(sizes: Sequence[int], times_s: Sequence[Estimate]) -> LinkFit:
    """The least-squares slope, which the large sizes set, and the shortest time's excess.

    One fit of both would let the noise of the large sizes swamp the latency. Sizes are not
    interleaved, so their errors may all point the worst way, and the intervals allow for that.
    """
    points = [
        (size, time.value, time.low, time.high)
        for size, time in zip(sizes, times_s, strict=True)
        if time.low is not None and time.high is not None
    ]
    if not points or max(points)[0] < _LEAST_RANGE * min(points)[0]:
        return LinkFit(None, None)
    centre = statistics.fmean(size for size, *_ in points)
    scatter = sum((size - centre) ** 2 for size, *_ in points)
    terms = [[(size - centre) / scatter * time for time in times] for size, *times in points]
    slope, least, most = (
        max(0.0, sum(map(pick, terms))) for pick in (operator.itemgetter(0), min, max)
    )
    size, time_s, low_s, high_s = min(points, key=operator.itemgetter(1))
    latency = _supported(time_s - size * slope, low_s - size * most, high_s - size * least)
    large = least > 0 and max(points)[0] * slope >= max(points)[1] / 2
    return LinkFit(
        latency if size * slope <= time_s / 2 else None,
        _supported(1 / slope, 1 / most, 1 / least) if large else None,
    )


def leading_ranges(leading: Sequence[Sequence[str]]) -> list[tuple[list[str], int]]:
    """Runs of sizes with a leader in common: its names, and the position where each run begins."""
    runs: list[tuple[list[str], int]] = []
    for position, names in enumerate(leading):
        if runs and (common := [name for name in runs[-1][0] if name in names]):
            runs[-1] = (common, runs[-1][1])
        else:
            runs.append((list(names), position))
    return runs
