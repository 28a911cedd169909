"""Takes the machine's drift out of interleaved times."""

from collections.abc import Sequence

import numpy as np

_SWEEPS = 4


def _medians(table: np.ndarray) -> np.ndarray:
    """Of each row. On tables this small, np.median is several times slower."""
    ordered, count = np.sort(table), table.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)


def steady_medians(times: Sequence[Sequence[float]]) -> list[float]:
    """Each row's median time, given `times[row][round]` for one replicate.

    The machine's speed moves all rows of a round together. A median polish of the logarithms
    finds that common level, and every round is brought to the typical one before the medians are
    taken. For two rows, the ratio of the results is the median of the rounds' ratios.
    """
    logs = np.log(np.asarray(times, np.float64))
    centres = _medians(logs)
    level = np.zeros(logs.shape[1])
    for _ in range(_SWEEPS):
        level = _medians(logs.T - centres)
        centres = _medians(logs - level)
    return [float(value) for value in np.exp(centres + _medians(level))]
