"""One-sided tests on replicates' log ratios, and their correction for the number of rows."""

import math
import statistics
from collections.abc import Sequence


def chance_if_at_most(logs: Sequence[float], level: float) -> float:
    """Student's p-value for a mean above `level`."""
    from scipy.special import stdtr

    if len(logs) < 2:
        return 1.0
    excess, error = statistics.fmean(logs) - level, statistics.stdev(logs) / math.sqrt(len(logs))
    return float(stdtr(len(logs) - 1, -excess / error)) if error else float(excess <= 0)


def chance_if_at_least(logs: Sequence[float], level: float) -> float:
    return chance_if_at_most([-log for log in logs], -level)


def holm(chances: Sequence[float], level: float = 0.05) -> list[bool]:
    """Finds the significant chances, such that any false one has a chance of at most `level`."""
    found = set()
    for rank, index in enumerate(sorted(range(len(chances)), key=chances.__getitem__)):
        if chances[index] > level / (len(chances) - rank):
            break
        found.add(index)
    return [index in found for index in range(len(chances))]
