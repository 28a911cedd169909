"""The ratio of two times that were not interleaved, and so met different machines.

Turns in which the yardstick found the core unshared are comparable to within a few percent.
Where a run has too few of those, the interval widens by what sharing can do, or by what the
row's own samples show was done to it.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlbench.stats.intervals import Estimate
from dlbench.stats.significance import holm
from dlbench.stats.yardstick import QUIET_WITHIN

# Standard deviations of a log ratio, beyond the replicates' own scatter.
_QUIET_DRIFT = 0.025
_QUIET_DRIFT_OF_MEANS = 0.05  # They include the moments in which a quiet turn was shared.
_MOST_OBSERVED_DRIFT = 0.03  # A wider spread among cases is more likely a change in many of them.
_UNKNOWN_DRIFT = 0.1  # Without a yardstick.
# A workload slows by some share of what the yardstick does: about half, give or take this.
_SENSITIVITY, _SENSITIVITY_SPREAD = 0.5, 0.28
_STALL_DEVIATIONS = 1.6  # Under the gate's 1.645, so that a stall it sees passes.
_LEAST_CASES_FOR_SPREAD = 6
_UNEVEN = 0.1  # The machine alone seldom sets the two measures this far apart.


@dataclass(frozen=True, slots=True)
class TurnReading:
    """One turn, on log scales."""

    times: Sequence[float]
    clock: float | None
    excess: float  # Of its contention over the quiet level.
    mean: float | None = None  # Of its calls, with its share of the replicate's rare slow ones.


Run = Sequence[Sequence[TurnReading]]  # By replicate.


@dataclass(frozen=True)
class Shift:
    """The new time over the old, as a logarithm."""

    centre: float
    scatter: float | None  # Its standard error among replicates; None if they can give none.
    degrees: int
    drift: float
    quiet: bool

    def _distribution(self) -> tuple[float, float]:
        """The standard error, and Satterthwaite's degrees of freedom."""
        assert self.scatter is not None
        error = math.hypot(self.scatter, self.drift)
        return error, self.degrees * (error / max(self.scatter, error / 10)) ** 4

    def ratio(self) -> Estimate:
        from scipy.special import stdtrit

        if self.scatter is None:
            return Estimate(math.exp(self.centre), None, None)
        error, degrees = self._distribution()
        half = float(stdtrit(degrees, 0.975)) * error
        return Estimate(*(math.exp(self.centre + side * half) for side in (0, -1, 1)))

    def reach(self) -> float:
        """How large a shift must be to stand out among a few dozen cases."""
        from scipy.special import stdtrit

        if self.scatter is None:
            return math.inf
        error, degrees = self._distribution()
        return float(stdtrit(degrees, 0.998)) * error

    def chance_if_no_slower(self) -> float:
        from scipy.special import stdtr

        if self.scatter is None:
            return 1.0
        error, degrees = self._distribution()
        return float(stdtr(degrees, -self.centre / error))


def _quiet_part(run: Run) -> Run | None:
    kept = [quiet for turns in run if (quiet := [t for t in turns if t.excess <= QUIET_WITHIN])]
    return kept if len(kept) >= min(2, len(run)) else None


def _levels(run: Run, quantile: float | None, clocked: bool) -> list[float]:
    """Gives each replicate's time. With no quantile, that is of its mean call."""

    def level(turns: Sequence[TurnReading]) -> float:
        if quantile is None:
            means = [(turn.mean or 0) - clocked * (turn.clock or 0) for turn in turns]
            return math.log(statistics.fmean(map(math.exp, means)))
        times = [time - clocked * (turn.clock or 0) for turn in turns for time in turn.times]
        return float(np.quantile(times, quantile))

    return [level(turns) for turns in run]


def _stalling(run: Run) -> float:
    """How far the usual sample lies above the fastest ones.

    A host that takes a processor away stalls every thread that waits for it, between readings of
    the yardstick and for the whole of a run, so that its replicates still agree.
    """
    times = [time for turns in run for turn in turns for time in turn.times]
    return statistics.fmean(_levels(run, 0.5, False)) - float(np.quantile(times, 0.05))


def _mean_over_turns(run: Run, field: str) -> float:
    return statistics.fmean(getattr(turn, field) for turns in run for turn in turns)


def shift(old: Run, new: Run) -> Shift:
    """Follows the typical call, unless the mean call tells another story."""
    clocked = all(turn.clock is not None for run in (old, new) for turns in run for turn in turns)
    parts = (_quiet_part(old), _quiet_part(new)) if clocked else (None, None)
    choices = [(old, new, False)]
    if parts[0] and parts[1]:
        choices.insert(0, (parts[0], parts[1], True))
    # Two quiet replicates that disagree say less than all of the turns do.
    shifts = [(_shift(*choice, clocked, by_mean=False), choice) for choice in choices]
    typical, chosen = min(shifts, key=lambda pair: pair[0].reach())
    if any(turn.mean is None for run in (old, new) for turns in run for turn in turns):
        return typical
    if abs(_shift(*chosen, clocked, by_mean=True).centre - typical.centre) < _UNEVEN:
        return typical
    return min((_shift(*choice, clocked, by_mean=True) for choice in choices), key=Shift.reach)


def _shift(old: Run, new: Run, quiet: bool, clocked: bool, by_mean: bool) -> Shift:
    correction, drift = 0.0, _UNKNOWN_DRIFT
    if quiet:
        drift = _QUIET_DRIFT_OF_MEANS if by_mean else _QUIET_DRIFT
    elif clocked:
        before, after = (max(0.0, _mean_over_turns(run, "excess")) for run in (old, new))
        correction = _SENSITIVITY * (after - before)
        sharing = _SENSITIVITY_SPREAD * math.hypot(after - before, before, after)
        drift = math.hypot(2 * _QUIET_DRIFT, sharing)
    if not quiet:
        drift = max(drift, max(_stalling(old), _stalling(new)) / _STALL_DEVIATIONS)
    if clocked:  # Work that memory limits does not follow the clock.
        clock = _mean_over_turns(new, "clock") - _mean_over_turns(old, "clock")
        drift = math.hypot(drift, clock / 2)
    # A quiet turn may still have been shared for a moment, which its faster samples missed.
    quantile = None if by_mean else 0.1 if quiet else 0.5
    levels = [_levels(run, quantile, clocked) for run in (old, new)]
    centre = statistics.fmean(levels[1]) - statistics.fmean(levels[0]) - correction
    if min(map(len, levels)) < 2:
        return Shift(centre, None, 0, drift, quiet)
    variances = [statistics.variance(level) / len(level) for level in levels]
    shares = sum(part**2 / (len(level) - 1) for part, level in zip(variances, levels, strict=True))
    degrees = math.floor(sum(variances) ** 2 / shares + 1e-9) if shares else 1
    return Shift(centre, math.sqrt(sum(variances)), degrees, drift, quiet)


def with_observed_drift(shifts: Sequence[Shift]) -> list[Shift]:
    """Widens the shifts by their robust spread, which shows drift since most cases stay alike."""
    centres = [item.centre for item in shifts if item.quiet]
    if len(centres) < _LEAST_CASES_FOR_SPREAD:
        return list(shifts)
    middle = statistics.median(centres)
    spread = 1.4826 * statistics.median(abs(centre - middle) for centre in centres)
    drift = min(spread, _MOST_OBSERVED_DRIFT)
    return [replace(item, drift=max(item.drift, drift)) for item in shifts]


def regressions(shifts: Sequence[Shift], limit: float) -> list[bool]:
    """Finds the cases that are past `limit`, and slower by Holm's test at 5% over all."""
    slower = holm([item.chance_if_no_slower() for item in shifts])
    return [
        is_slower and item.centre > math.log1p(limit)
        for is_slower, item in zip(slower, shifts, strict=True)
    ]
