"""Recognises an error as rounding: that of a narrower type, or one that the function magnifies."""

from typing import Optional, Sequence

import numpy as np

from dlbench.checking.arrays import rms
from dlbench.checking.closeness import relative_error
from dlbench.checking.reference import ExpectedOutput
from dlbench.checking.tolerances import is_narrower, precision_of

_SUSPECTS = {"bfloat16": "bfloat16", "float16": "float16 or TF32", "float32": "float32"}
_TYPICAL_ROUNDING = 0.43  # Its root mean square, as a share of the most.
_MOST_FACTOR = 6
_NEAR_ZERO = 1e-3  # A sigmoid that gives less may still round as it does near 1.
_LEAST_VALUES = 32  # To tell noise from a mistake by.
_MOST_ROWS, _MOST_PATTERNS, _EXPLAINED = 256, 6, 0.8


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


def _has_a_pattern(difference: np.ndarray, operands: Sequence[np.ndarray]) -> bool:
    """Whether each row of an error is a multiple of an operand's, as a lost term of a sum is."""
    patterns = [array for array in operands if array.size == difference.size]
    patterns = [array.reshape(difference.shape) for array in patterns] + [np.ones_like(difference)]
    axes = [axis for axis, size in enumerate(difference.shape) if size >= _LEAST_VALUES]
    for axis in axes:
        rows, *bases = (
            np.moveaxis(np.nan_to_num(array.real, posinf=0, neginf=0), axis, -1)
            .reshape(-1, difference.shape[axis])[:_MOST_ROWS]
            .astype(np.float64)
            for array in (difference, *patterns[-_MOST_PATTERNS:])
        )
        basis = np.linalg.qr(np.stack(bases, -1))[0]
        if np.square(rows[:, None] @ basis).sum() > _EXPLAINED * np.square(rows).sum():
            return True
    return False


def diagnose(
    fault: str,
    values: np.ndarray,
    expected: np.ndarray,
    dtype: str,
    spreading: float = 1.0,
    inputs: Sequence[np.ndarray] = (),
) -> str:
    """Puts the name of the failed check before a fault: `values`, or `precision`.

    `spreading` is how many times the function magnifies an error in its inputs.
    """
    narrow = _narrow_type(values, expected, dtype, spreading)
    if narrow is None or _has_a_pattern(values - expected, [*inputs, expected]):
        return f"values: {fault}"
    return f"precision: its {dtype} behaves like {narrow}: {fault}; --max-error allows more"


def why_untellable(values: np.ndarray, expected: ExpectedOutput) -> str:
    """Says why an output that is past its limit may yet be right, or gives an empty string."""
    precision = precision_of(expected.dtype)
    if not precision.unit or expected.least_size or not np.isfinite(values).all():
        return ""
    if (
        rms(expected.values) < _NEAR_ZERO
        and abs(values - expected.values).max() < 8 * precision.unit
    ):
        return "is so near zero that rounding hides it"
    moved = expected.spreading * precision.nudge
    if expected.limit < moved and relative_error(values, expected.values) < 10 * moved:
        return "changes with the slightest rounding"
    return ""
