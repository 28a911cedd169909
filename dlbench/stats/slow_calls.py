"""Chooses between a row's typical call and its mean call, as the measure of what a call costs.

The mean is always right, but a stall of the machine makes it noisy. The typical call is steady, and
right unless the row's own calls are uneven. A stall strikes any of the interleaved rows at random,
so a row is uneven if its mean lies further from its typical call than its rivals' means do.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlbench.stats.significance import chance_if_at_least, chance_if_at_most
from dlbench.stats.trimming import trimmed

_LEVEL = 0.005  # On each side.
# Each is a share of the time. The less often it recurs, the larger it must be.
_IN_EVERY_REPLICATE, _IN_SEVERAL, _IN_ONE = 0.01, 0.03, 0.05
_WITHOUT_A_RIVAL = 0.1  # Drift alone lifts a mean this far only in a few replicates.
_BEYOND_DOUBT = 0.1


@dataclass(frozen=True, slots=True)
class CallTimes:
    """One row's seconds for a call, with a value for each replicate."""

    typical_s: Sequence[float]
    mean_s: Sequence[float]
    computing_s: Sequence[float]  # The mean, without the delays in which it used no processor.

    def excess(self, means_s: Sequence[float] = ()) -> list[float]:
        pairs = zip(means_s or self.mean_s, self.typical_s, strict=True)
        return [math.log(mean / typical) for mean, typical in pairs]


def _differences(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [one - other for one, other in zip(ours, theirs, strict=True)]


def _share(logs: Sequence[float]) -> float:
    return abs(math.log(statistics.fmean(map(math.exp, logs))))


def _recurs(logs: Sequence[float], least: float) -> bool:
    return any(
        abs(statistics.fmean(values)) > least
        and min(chance_if_at_most(values, 0), chance_if_at_least(values, 0)) < _LEVEL
        for values in (logs, trimmed(logs))
    )


def _is_uneven(row: CallTimes, evenest: CallTimes, beyond_doubt: bool) -> bool:
    logs = _differences(row.excess(), evenest.excess())
    if beyond_doubt:
        return _recurs(logs, _BEYOND_DOUBT)
    computing = _differences(row.excess(row.computing_s), evenest.excess(evenest.computing_s))
    return (
        _recurs(logs, _IN_EVERY_REPLICATE)
        or _share(sorted(logs, key=abs)[:-1] or logs) > _IN_SEVERAL
        or _share(computing) > _IN_ONE
    )


def _is_uneven_alone(row: CallTimes) -> bool:
    excess = sorted(row.excess())
    skipped = len(excess) // 4
    return excess[skipped] > _WITHOUT_A_RIVAL or excess[-1 - skipped] < -_WITHOUT_A_RIVAL


def _as_arithmetic(ratios: Sequence[float]) -> list[float]:
    """Gives values with the same scatter, whose geometric mean is the arithmetic mean of these."""
    mean = statistics.fmean(ratios)
    return [mean * math.exp(ratio / mean - 1) for ratio in ratios]


def uneven_costs(
    rows: Mapping[int, CallTimes], beyond_doubt: bool = False
) -> dict[int, list[float]]:
    """Gives each replicate's seconds for a call, for the rows whose typical call would mislead.

    The evenest row shows what the machine has added to all of the means, and that is taken out.
    """
    if not rows:
        return {}
    evenest = min(rows.values(), key=lambda row: abs(statistics.fmean(row.excess())))
    all_uneven = not beyond_doubt and _is_uneven_alone(evenest)
    levels_s, costs = evenest.mean_s if all_uneven else evenest.typical_s, {}
    for position, row in rows.items():
        if all_uneven or (row is not evenest and _is_uneven(row, evenest, beyond_doubt)):
            ratios = [
                ours / theirs for ours, theirs in zip(row.mean_s, evenest.mean_s, strict=True)
            ]
            pairs = zip(levels_s, _as_arithmetic(ratios), strict=True)
            costs[position] = [level * ratio for level, ratio in pairs]
    return costs
