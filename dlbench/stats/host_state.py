"""Widens the ratio of two frameworks by what a host's state does to it between runs.

Frameworks answer unequally to a busy sibling core or cache, and such a state can outlast a run. So
replicates do not average it away. The calibration measures how often the result holds.
"""

import math
import statistics
from collections.abc import Sequence

# As standard deviations of a log ratio: a share of the replicates' own, and the least that is seen.
_LASTING_SHARE = 0.3
LEAST_DRIFT = 0.006
_BESIDE_RIVALS = 0.06  # Of the share of time spent waiting. Rivals mark the clean turns too.


def with_host_drift(logs: Sequence[float], contended: float = 0.0) -> list[float]:
    """Spreads the values about their mean, so that Student's interval on them has that drift."""
    if (count := len(logs)) < 2:
        return list(logs)
    centre, scatter = statistics.fmean(logs), statistics.stdev(logs)
    drift = math.hypot(_LASTING_SHARE * scatter, LEAST_DRIFT, _BESIDE_RIVALS * contended)
    wanted = math.sqrt(scatter**2 + count * drift**2)
    shape = logs if scatter else range(count)
    middle, factor = statistics.fmean(shape), wanted / statistics.stdev(shape)
    return [centre + factor * (value - middle) for value in shape]
