"""Estimates with 95% intervals, from one value for each replicate process."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["same", "faster", "slower", "unclear"]
MARGIN = 0.02  # Within it a ratio is `same`, unless a run names another.


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None with a single replicate, which says nothing of the spread.
    high: float | None


@functools.cache
def student_t(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def geometric_mean(values: Sequence[float]) -> Estimate:
    return from_logs([math.log(value) for value in values])


def from_logs(logs: Sequence[float]) -> Estimate:
    """The geometric mean, with Student's interval on the logarithms."""
    centre = statistics.fmean(logs)
    if len(logs) < 2:
        return Estimate(math.exp(centre), None, None)
    variance = math.fsum((log - centre) ** 2 for log in logs) / (len(logs) - 1)
    half = student_t(len(logs) - 1) * math.sqrt(variance / len(logs))
    return Estimate(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def paired_ratio(times: Sequence[float], baseline_times: Sequence[float]) -> Estimate:
    """Replicates with the same number ran in the same seconds, so each pair gives one ratio."""
    return geometric_mean([time / base for time, base in zip(times, baseline_times, strict=True)])


def mean_of_ratios(ratios: Sequence[Estimate]) -> Estimate:
    """The geometric mean of independent ratios. It has an interval only if all of them do."""
    centre = statistics.fmean(math.log(ratio.value) for ratio in ratios)
    halves = [math.log(ratio.high / ratio.value) for ratio in ratios if ratio.high]
    if len(halves) < len(ratios):
        return Estimate(math.exp(centre), None, None)
    half = math.hypot(*halves) / len(halves)
    return Estimate(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def verdict(ratio: Estimate, margin: float) -> Verdict:
    if ratio.low is None or ratio.high is None:
        return "unclear"
    if 1 - margin <= ratio.low and ratio.high <= 1 + margin:
        return "same"
    if ratio.high < 1:
        return "faster"
    return "slower" if ratio.low > 1 else "unclear"
