"""Recognises an error as the rounding of a narrower type than the one that was returned."""

from typing import Optional

import numpy as np

from dlbench.checking.arrays import rms
from dlbench.checking.tolerances import is_narrower, precision_of

_SUSPECTS = {"bfloat16": "bfloat16", "float16": "float16 or TF32", "float32": "float32"}
_TYPICAL_ROUNDING = 0.43  # Its root mean square, as a share of the most.
_MOST_FACTOR = 6
_LEAST_VALUES = 32  # To tell noise from a mistake by.


def _narrow_type(
    values: np.ndarray, expected: np.ndarray, dtype: str, spreading: float
) -> Optional[str]:
    finite = np.isfinite(expected) & (expected != 0)
    if (
        dtype not in ("float32", "float64")
        or finite.sum() < _LEAST_VALUES
        or not np.isfinite(values[finite]).all()
    ):
        return None
    right = expected[finite].astype(np.float64)
    difference = values[finite] - right
    error = rms(difference) / rms(right)
    if not error:
        return None
    # Rounding is noise: it is in most elements, and is no multiple of the result.
    is_everywhere = np.median(np.abs(difference / right)) > 0.02 * error
    is_a_factor = abs(np.mean(difference * right)) > 0.9 * rms(difference) * rms(right)
    if not is_everywhere or is_a_factor:
        return None
    units = error / (_TYPICAL_ROUNDING * np.hypot(1, spreading))
    distances = {
        label: abs(np.log(units / precision_of(name).unit))
        for name, label in _SUSPECTS.items()
        if is_narrower(name, dtype)
    }
    nearest = min(distances, key=distances.__getitem__)
    return nearest if distances[nearest] < np.log(_MOST_FACTOR) else None


def diagnose(
    fault: str, values: np.ndarray, expected: np.ndarray, dtype: str, spreading: float = 1.0
) -> str:
    """Puts the name of the failed check before a fault: `values`, or `precision`.

    `spreading` is how many times the function magnifies an error in its inputs.
    """
    narrow = _narrow_type(values, expected, dtype, spreading)
    if narrow is None:
        return f"values: {fault}"
    return f"precision: its {dtype} behaves like {narrow}: {fault}; --max-error allows more"
