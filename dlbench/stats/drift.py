"""Takes the machine's drift out of interleaved times."""

from collections.abc import Sequence

import numpy as np

_SWEEPS = 4


def steady_medians(times: Sequence[Sequence[float]]) -> list[float]:
    """Each row's median time, given `times[row][round]` for one replicate.

    The machine's speed moves all rows of a round together. A median polish of the logarithms
    finds that common level, and every round is brought to the typical one before the medians are
    taken. For two rows, the ratio of the results is the median of the rounds' ratios.
    """
    logs = np.log(np.asarray(times, np.float64))
    centres = np.median(logs, axis=1)
    level = np.zeros(logs.shape[1])
    for _ in range(_SWEEPS):
        level = np.median(logs - centres[:, None], axis=0)
        centres = np.median(logs - level, axis=1)
    return [float(value) for value in np.exp(centres + np.median(level))]
