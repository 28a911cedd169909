"""Inputs of another sign, scale or offset, on which a shortcut that suits the usual ones fails.

Zeros stay zero and a symmetric matrix stays symmetric, so a kernel may still rely on either.
"""

from typing import Callable, Dict, List, Union

import numpy as np

SCALE = 128.0
_OUTLIERS, _OUTLIER_SCALE = 3, -8.0
_SPREAD, _SHIFT, _TINY = 16.0, 3.0, 2.0**-14
_FAR = 128.0  # In float32, exp overflows at 89 and gives zero at -104.
# So far from zero, a one-pass variance loses most of its digits. Only a gross error counts there.
GROSS_ERROR = 0.05

Vary = Callable[[np.ndarray, float], np.ndarray]


def _random_for(values: np.ndarray) -> np.random.Generator:
    """The values are random, so they can choose the places."""
    return np.random.default_rng(int(abs(float(values.flat[0])) * 2**24 % 2**32))


def _shifted(values: np.ndarray, shift: float) -> np.ndarray:
    return np.where(values == 0, values, values + shift)


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _of_other_signs(values: np.ndarray, scale: float) -> np.ndarray:
    if values.min() < 0 < values.max() or values.size == 1:
        return -values
    return _shifted(values, -np.mean(values, dtype=np.float64).item())


def _with_outliers(values: np.ndarray, scale: float) -> np.ndarray:
    chosen = values.flat[_random_for(values).integers(values.size, size=_OUTLIERS)]
    return np.where(np.isin(values, chosen), values * _OUTLIER_SCALE, values)


def _in_one_row(change: Callable[[np.ndarray], np.ndarray]) -> Vary:
    """Changes one row along each axis, since any of them may be the one that is reduced."""

    def vary_rows(values: np.ndarray, scale: float) -> np.ndarray:
        random, chosen = _random_for(values), np.zeros(values.shape, bool)
        for axis in range(values.ndim):
            place: List[Union[int, slice]] = [int(random.integers(n)) for n in values.shape]
            place[axis] = slice(None)
            chosen[tuple(place)] = True
        if values.ndim > 1 and np.array_equal(values, values.swapaxes(-1, -2)):
            chosen = chosen | chosen.swapaxes(-1, -2)
        return np.where(chosen, change(values), values)

    return vary_rows


def _far(values: np.ndarray) -> float:
    return _FAR + float(np.abs(values).max())


# Each phrase completes "on inputs".
_RESCALED: Dict[str, Vary] = {
    "of other signs": _of_other_signs,
    "of a larger scale": lambda values, scale: values * scale,
    "of a smaller scale": lambda values, scale: values / scale,
    "with a few outliers": _with_outliers,
}
HARD_ROWS: Dict[str, Vary] = {
    "with one row far below zero": _in_one_row(lambda values: _shifted(values, -_far(values))),
    "with one row far above zero": _in_one_row(lambda values: _shifted(values, _far(values))),
}
VARIATIONS: Dict[str, Vary] = {
    **_RESCALED,
    "of a wider spread": lambda values, scale: _SPREAD * _of_other_signs(values, scale),
    "shifted up": lambda values, scale: _shifted(values, _SHIFT * _size(values)),
    "shifted down": lambda values, scale: _shifted(values, -_SHIFT * _size(values)),
    "with one row near zero": _in_one_row(lambda values: values * _TINY),
    **HARD_ROWS,
}
# A weight must matter on the usual inputs, or on one of these.
TELLING = ("of a wider spread", "of a larger scale", "of a smaller scale")
OTHER_MASKS = "with other masks and lengths"  # For inputs that always hold one whole number.


def least_limit_on(variation: str, limits_follow_inputs: bool) -> float:
    """A built-in kernel's limits are set for inputs around zero, and hold only for such."""
    is_strict = variation not in HARD_ROWS if limits_follow_inputs else variation in _RESCALED
    return 0.0 if is_strict or not variation else GROSS_ERROR


def vary(values: np.ndarray, variation: str, scale: float = SCALE) -> np.ndarray:
    """Whole numbers, such as a mask or labels, are left as they are."""
    if not (values.size and np.isfinite(values).all()) or (values == np.round(values)).all():
        return values
    varied = np.empty_like(values)
    with np.errstate(over="ignore"):
        varied[...] = VARIATIONS[variation](values, scale)
    return varied


def other_mask(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Flips a quarter of a uniform mask, or shortens uniform lengths by up to half."""
    value = int(values.flat[0])
    if value > 1:
        return random.integers((value + 1) // 2, value + 1, values.shape)
    return np.where(random.random(values.shape) < 0.25, 1 - value, value)
