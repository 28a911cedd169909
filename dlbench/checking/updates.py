"""Compares what an optimiser's step did to the weights with what it does to the reference's."""

from typing import NamedTuple, Sequence

import numpy as np

from dlbench.checking.tolerances import OWN_ERROR_ALLOWANCE

WATCHED = 1000  # Of each weight's values.
CHECKED_STEPS = 2  # One before the timing, and one after it.
_LEAST_LIMIT, _MOST_LIMIT = 0.01, 0.5
_SAME_GRADIENT = 0.003


class Update(NamedTuple):
    """The watched values of all weights, end to end, in float64."""

    before: np.ndarray
    gradient: np.ndarray
    after: np.ndarray


def update_error(update: Update, right: Update) -> float:
    """Gives the relative L1 error of the change, where the two have the same gradient.

    Elsewhere the gradient may be mere rounding, which Adam scales up to a whole step.
    """
    is_alike = abs(update.gradient - right.gradient) <= _SAME_GRADIENT * abs(right.gradient)
    change, expected = ((own.after - own.before)[is_alike] for own in (update, right))
    # A change below the weight's own rounding cannot show.
    off = abs(change - expected) - 2.0**-22 * abs(right.before[is_alike])
    return float(np.maximum(off, 0).sum() / (abs(expected).sum() or 1e-30))


def update_limit(usual: Sequence[Update], wide: Sequence[Update]) -> float:
    """Allows for the reference's own error, since an optimiser may round by itself."""
    own = max(map(update_error, usual, wide), default=0.0)
    return min(_MOST_LIMIT, max(_LEAST_LIMIT, OWN_ERROR_ALLOWANCE * own))
