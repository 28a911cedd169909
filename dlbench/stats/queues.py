"""Arrivals at a queue, how long it takes to settle, and whether it keeps growing."""

import math
import random
import statistics
from collections.abc import Sequence

_LEAST_BEYOND = 10  # The values beyond a percentile, for it to be shown.
_LONGEST_LEAD_IN = 100
_NEARLY_FULL, _LEAST_GROWTH, _PLAIN_GROWTH = 0.95, 0.02, 0.5


def poisson_arrivals(count: int, rate: float, draw: random.Random) -> list[float]:
    """Gives the times of a Poisson process, given that its gaps have exactly that rate's mean."""
    return sorted(draw.uniform(0, (count + 1) / rate) for _ in range(count))


def settling_requests(utilisation: float) -> int:
    """Counts the arrivals within which an empty queue gets near to its steady length."""
    if utilisation >= 1:
        return 0  # It has none.
    return min(_LONGEST_LEAD_IN, math.ceil(utilisation / (1 - math.sqrt(utilisation)) ** 2 / 2))


def growth(due_s: Sequence[float], latencies_s: Sequence[float]) -> float:
    """Gives the seconds that latency gains in a second, from the first third to the last."""
    if not (third := len(due_s) // 3):
        return 0.0
    span_s, gain_s = (
        statistics.median(values[-third:]) - statistics.median(values[:third])
        for values in (due_s, latencies_s)
    )
    return gain_s / span_s if span_s > 0 else 0.0


def keeps_growing(gain: float, utilisation: float) -> bool:
    """A queue that has room wanders too, so a small gain counts only in one that has none."""
    return gain > (_LEAST_GROWTH if utilisation >= _NEARLY_FULL else _PLAIN_GROWTH)


def percentile(ordered: Sequence[float], rank: float, beyond: int = _LEAST_BEYOND) -> float | None:
    """Gives a percentile, unless too few values lie beyond it, or it is infinite."""
    if round(len(ordered) * (100 - rank), 6) < 100 * beyond:
        return None
    value = ordered[math.ceil(round(len(ordered) * rank / 100, 6)) - 1]
    return value if math.isfinite(value) else None
