"""Takes the machine's drift out of interleaved times."""

from collections.abc import Sequence

import numpy as np

_SWEEPS = 4


def _medians(table: np.ndarray) -> np.ndarray:
    """Takes each row's median without its NaNs. On tables this small, np.nanmedian is slow."""
    ordered, counts = np.sort(table), np.isfinite(table).sum(1)
    rows = np.arange(len(table))
    return np.asarray((ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2)


def steady_medians(times: Sequence[Sequence[float]]) -> list[float]:
    """Gives each row's median of `times[row][round]`, for one replicate. NaN leaves one out.

    The machine's speed moves all rows of a round together. A median polish of the logarithms
    finds that common level, and every round is brought to the typical one before the medians are
    taken. For two rows, the ratio of the results is the median of the rounds' ratios.
    """
    logs = np.log(np.asarray(times, np.float64))
    known = np.isfinite(logs)
    if not known.all():
        # A round that has a single row cannot tell the machine's level from that row's.
        paired = known.sum(0) > 1
        logs = logs[:, paired if known[:, paired].sum(1).min() > 1 else known.any(0)]
    centres = _medians(logs)
    level = np.zeros(logs.shape[1])
    for _ in range(_SWEEPS):
        level = _medians(logs.T - centres)
        centres = _medians(logs - level)
    return [float(value) for value in np.exp(centres + _medians(level[None]))]
