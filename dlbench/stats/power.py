"""How many replicates a question needs, given how much they scatter."""

import math
import statistics
from collections.abc import Sequence

from dlbench.stats.intervals import student_t

MOST_REPLICATES = 100
_NINE_IN_TEN = 1.28  # The normal quantile.
_CAUTION = 0.8  # A few replicates may understate the scatter, so its upper bound is used.


def log_ratios(times: Sequence[float], baseline_times: Sequence[float]) -> list[float]:
    return [math.log(time / base) for time, base in zip(times, baseline_times, strict=True)]


def _replicates_for(scatter: float, distance: float, least: int) -> int:
    """Counts the replicates whose interval clears a point at `distance`, nine times in ten."""
    count = max(least, math.floor(((1.96 + _NINE_IN_TEN) * scatter / distance) ** 2))
    while (student_t(count - 1) + _NINE_IN_TEN) * scatter > distance * math.sqrt(count):
        count += 1
    return count


def replicates_to_detect(pilot: Sequence[float], difference: float, least: int) -> int:
    """Counts the replicates that find a fractional `difference`, from a pilot's log ratios."""
    from scipy.special import chdtri

    degrees = len(pilot) - 1
    scatter = statistics.stdev(pilot) * math.sqrt(degrees / chdtri(degrees, _CAUTION))
    return _replicates_for(scatter, math.log1p(difference), least)


def replicates_to_settle(logs: Sequence[float], margin: float, drift: float = 0.0) -> int | None:
    """Counts the replicates that give a verdict if the ratio stays, or None if none would.

    `drift` is the part of their standard error that more replicates leave as it is.
    """
    if len(logs) < 2:
        return None
    distance = abs(statistics.fmean(logs))
    room = max(distance, math.log1p(margin) - distance)
    if (left := room**2 - (student_t(MOST_REPLICATES) * drift) ** 2) <= 0:
        return None
    scatter = math.sqrt(max(0.0, statistics.variance(logs) - len(logs) * drift**2))
    return _replicates_for(scatter, math.sqrt(left), len(logs) + 1)
