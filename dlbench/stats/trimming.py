"""Yuen's trimmed mean, for replicates of which a few fall far from the rest.

Now and then a process has a memory layout that slows it by many times the usual scatter.
"""

import math
import statistics
from collections.abc import Sequence

LEAST_TO_TRIM = 10
_SHARE = 0.2  # At each end.


def trimmed(values: Sequence[float]) -> list[float]:
    """The middle ones, spread out so that Student's interval on them is Yuen's on all."""
    if len(values) < LEAST_TO_TRIM:
        return list(values)
    cut = int(_SHARE * len(values))
    middle = sorted(values)[cut:-cut]
    winsorised = [middle[0]] * cut + middle + [middle[-1]] * cut
    centre, squares = statistics.fmean(middle), statistics.variance(middle) * (len(middle) - 1)
    wanted = statistics.variance(winsorised) * (len(values) - 1)
    factor = math.sqrt(wanted / squares) if squares else 1.0
    return [centre + factor * (value - centre) for value in middle]
