"""Compares a random output with the reference's, over many calls on the same inputs."""

from typing import Any, Dict, Optional, Sequence

import numpy as np

from dlbench.checking.arrays import on_host, rms, widened

CALLS = 48  # Of the candidate. The reference makes twice as many.
_MOST_VALUES = 1 << 16
# Two samples of one distribution are this far from overlapping less than once in a million.
_SEPARATION = 0.42
_LEAST_DIFFERENCE = 1e-3  # A smaller share of the output's size may be rounding.


def sample_of(values: Any) -> np.ndarray:
    flat = values.reshape(-1)
    places = np.linspace(0, len(flat) - 1, min(len(flat), _MOST_VALUES)).astype(int)
    return np.asarray(np.nan_to_num(widened(on_host(flat[places])).real, posinf=0, neginf=0))


def _features(calls: np.ndarray, centre: np.ndarray) -> Dict[str, np.ndarray]:
    """Gives a few numbers for each call, in the output's own unit."""
    size = rms(centre) or 1.0
    return {
        "mean": calls.mean(1),
        "size": np.sqrt(np.square(calls).mean(1)),
        "likeness to the reference's mean": (calls * centre).mean(1) / size,
        "distance from the reference's mean": np.sqrt(np.square(calls - centre).mean(1)),
        "change from call to call": np.sqrt(np.square(np.diff(calls, axis=0)).mean(1)),
        "share of zeros": size * (calls == 0).mean(1),
    }


def _are_apart(one: np.ndarray, other: np.ndarray, least: float) -> bool:
    differences = one[:, None] - other
    return bool(abs(np.mean(np.sign(differences) * (abs(differences) > least))) / 2 > _SEPARATION)


def judge_distribution(
    calls: Sequence[np.ndarray], expected: Sequence[np.ndarray], rounding: float
) -> Optional[str]:
    """Names a feature in which the calls stand apart from the reference's, by a rank test."""
    half = len(expected) // 2
    early, late = np.array(expected[:half]), np.array(expected[half:])
    centre, least = early.mean(0), max(_LEAST_DIFFERENCE, rounding) * rms(late)
    ours, theirs = _features(np.array(calls), centre), _features(late, centre)
    for name, right in theirs.items():
        drifts = _are_apart(right[: len(right) // 2], right[len(right) // 2 :], 0.0)
        if not drifts and _are_apart(ours[name], right, least):
            return name
    return None
