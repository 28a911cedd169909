"""What the yardstick says of the machine: its clock, and whether its cores were shared."""

import math
from collections.abc import Sequence

import numpy as np

QUIET_WITHIN = 0.05
_PLATEAU_WIDTH = 0.01
_STRAY_WITHIN = 0.2
_LEAST_ON_A_PLATEAU = 5
_MOST_STRAYS, _MOST_STRAY_SHARE = 3, 0.02  # Whichever is more.


def contention(yardstick_ns: Sequence[int]) -> float:
    """Measures how much a core is shared, on a log scale and whatever its clock."""
    return math.log(yardstick_ns[1] / yardstick_ns[0])


def quiet_level(readings: Sequence[float]) -> float:
    """The lowest plateau of contention. An interrupt can put stray readings somewhat below it.

    A core that is nearly always shared has only the plateau of sharing. Then more readings lie
    far below it than interrupts account for, and the lowest of those are the quiet ones.
    """
    ordered = np.sort(readings)
    near = np.searchsorted(ordered, ordered + _PLATEAU_WIDTH) - np.arange(len(ordered))
    enough = min(max(_LEAST_ON_A_PLATEAU, len(ordered) // 500), near.max())
    lowest = ordered[np.argmax(near >= enough)]
    start = int(np.argmax(near[ordered <= lowest + _STRAY_WITHIN]))
    plateau = float(np.median(ordered[start : start + near[start]]))
    strays = max(_MOST_STRAYS, int(_MOST_STRAY_SHARE * len(ordered)))
    floor = float(ordered[min(strays, len(ordered) - 1)])
    return floor if floor < plateau - _STRAY_WITHIN else plateau
