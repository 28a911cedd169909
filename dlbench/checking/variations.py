"""Inputs of another sign, scale or offset, on which a shortcut that suits the usual ones fails.

Zeros stay zero and a symmetric matrix stays symmetric, so a kernel may still rely on either.
"""

import math
from typing import Any, Callable, Dict, List, Tuple, Union

import numpy as np

from dlbench.checking.arrays import (
    copied,
    is_finite,
    is_whole,
    library,
    mapped,
    rms,
    same_bits,
    slices_of,
    widened,
)
from dlbench.checking.noise import Noise
from dlbench.specs.tensors import volume

SCALE = 128.0
_OUTLIER_SCALE = -8.0
_SPREAD, _SHIFT, _TINY = 16.0, 3.0, 2.0**-14
_FAR = 128.0  # In float32, exp overflows at 89 and gives zero at -104.
# So far from zero, a one-pass variance loses most of its digits. Only a gross error counts there.
GROSS_ERROR = 0.05

Vary = Callable[[Any, float], Any]


def _first(values: Any) -> float:
    return float(values[(0,) * values.ndim])


def _places(values: Any, count: int) -> List[Tuple[int, ...]]:
    """The values are random, so they can choose the places."""
    random = np.random.default_rng(int(math.frexp(abs(_first(values)))[0] * 2**24))
    return [tuple(int(random.integers(size)) for size in values.shape) for _ in range(count)]


def _shifted(values: Any, shift: float) -> Any:
    return mapped(lambda part: library(part).where(part == 0, part, part + shift), values)


def _scaled(values: Any, scale: float) -> Any:
    return mapped(lambda part: part * scale, values)


def _of_other_signs(values: Any, scale: float) -> Any:
    if values.min() < 0 < values.max() or volume(values.shape) == 1:
        return _scaled(values, -1)
    total = sum(float(widened(values[part]).sum()) for part in slices_of(values))
    return _shifted(values, -total / volume(values.shape))


def _with_outliers(values: Any, scale: float) -> Any:
    one, two, three = (values[place] for place in _places(values, 3))

    def magnified(part: Any) -> Any:
        is_chosen = (part == one) | (part == two) | (part == three)
        return library(part).where(is_chosen, part * _OUTLIER_SCALE, part)

    return mapped(magnified, values)


def _in_one_row(change: Callable[[Any, float], Any]) -> Vary:
    """Changes one row along each axis, since any of them may be the one that is reduced.

    `change` is given the row, and a distance that is far beyond all of the values.
    """

    def vary_rows(values: Any, scale: float) -> Any:
        varied, far = copied(values), _FAR + max(float(values.max()), -float(values.min()))
        is_symmetric = values.ndim > 1 and same_bits(values, values.swapaxes(-1, -2))
        for axis, place in enumerate(_places(values, values.ndim)):
            row: List[Union[int, slice]] = list(place)
            row[axis] = slice(None)
            for index in [row, [*row[:-2], row[-1], row[-2]]] if is_symmetric else [row]:
                varied[tuple(index)] = change(values[tuple(index)], far)
        return varied

    return vary_rows


# Each phrase completes "on inputs".
_RESCALED: Dict[str, Vary] = {
    "of other signs": _of_other_signs,
    "of a larger scale": _scaled,
    "of a smaller scale": lambda values, scale: _scaled(values, 1 / scale),
    "with a few outliers": _with_outliers,
}
HARD_ROWS: Dict[str, Vary] = {
    "with one row far below zero": _in_one_row(lambda row, far: _shifted(row, -far)),
    "with one row far above zero": _in_one_row(_shifted),
}
VARIATIONS: Dict[str, Vary] = {
    **_RESCALED,
    "of a wider spread": lambda values, scale: _scaled(_of_other_signs(values, scale), _SPREAD),
    "shifted up": lambda values, scale: _shifted(values, _SHIFT * rms(values)),
    "shifted down": lambda values, scale: _shifted(values, -_SHIFT * rms(values)),
    "with one row near zero": _in_one_row(lambda row, far: row * _TINY),
    **HARD_ROWS,
}
# A weight must matter on the usual inputs, or on one of these.
TELLING = ("of a wider spread", "of a larger scale", "of a smaller scale")
OTHER_MASKS = "with other masks and lengths"  # For inputs that always hold one whole number.


def least_limit_on(variation: str, limits_follow_inputs: bool) -> float:
    """A built-in kernel's limits are set for inputs around zero, and hold only for such."""
    is_strict = variation not in HARD_ROWS if limits_follow_inputs else variation in _RESCALED
    return 0.0 if is_strict or not variation else GROSS_ERROR


def vary(values: Any, variation: str, scale: float = SCALE) -> Any:
    """Whole numbers, such as a mask or labels, are left as they are."""
    if not is_finite(values) or is_whole(values):
        return values
    with np.errstate(over="ignore"):
        return VARIATIONS[variation](values, scale)


def other_mask(values: Any, noise: Noise) -> Any:
    """Flips a quarter of a uniform mask, or shortens uniform lengths by up to half."""
    value = int(_first(values))
    if value > 1:
        return mapped(lambda part: noise.integers(part, (value + 1) // 2, value + 1), values)
    return mapped(lambda part: (noise.uniform(part, 0, 1) < 0.25) != bool(value), values)
