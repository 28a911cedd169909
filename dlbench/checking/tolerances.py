"""The one table of tolerances: how far a correct result may lie from the right one, by dtype."""

import math
from typing import NamedTuple

OWN_ERROR_ALLOWANCE = 8  # Times a reference's own error against float64.
# One bad element among many barely moves the L2 error, so each is held to a limit of its own.
ELEMENT_ALLOWANCE = 12


class Precision(NamedTuple):
    limit: float  # On the relative L2 error of code that is not known, and may take many steps.
    unit: float  # The most that one rounding changes a value by.
    nudge: float = 0.0  # A change of an input that is as large as rounding could make.
    rounding: float = 0.0  # What a kernel that sums in float32 loses in its operands and result.


EXACT = Precision(0.0, 0.0)
_DOUBLE, _SINGLE = Precision(1e-9, 2.0**-53, 1e-13), Precision(1e-4, 2.0**-24, 3e-6)
_PRECISIONS = {  # By how a type's name begins.
    **dict.fromkeys(("float128", "float64", "complex128"), _DOUBLE),
    **dict.fromkeys(("float32", "complex64"), _SINGLE),
    "float16": Precision(limit=8e-3, unit=2.0**-11, nudge=2.0**-11, rounding=4 * 2.0**-11),
    "tf32": Precision(limit=2e-2, unit=2.0**-11, nudge=2.0**-11, rounding=4 * 2.0**-11),
    "bfloat16": Precision(limit=2e-2, unit=2.0**-8, nudge=2.0**-8, rounding=2 * 2.0**-8),
    "float8_e5": Precision(0.125, 2.0**-3),
    "float8": Precision(6e-2, 2.0**-4),
    **dict.fromkeys(("qint", "quint"), Precision(6e-2, 2.0**-8)),
    "float": _SINGLE,  # Python's, which may well be a float32's `item()`.
}
LEAST_GRADIENT_LIMIT = 1e-4


def precision_of(dtype: str) -> Precision:
    return next((row for name, row in _PRECISIONS.items() if dtype.startswith(name)), EXACT)


def is_narrower(dtype: str, other: str) -> bool:
    return precision_of(dtype).unit > precision_of(other).unit > 0


def tolerance(dtype: str, terms: int) -> float:
    """Gives the limit on the relative L2 error of an output whose elements each sum `terms` terms.

    Rounding errors add up like a random walk, so the limit grows with the root of `terms`.
    """
    walk, precision = math.sqrt(terms), precision_of(dtype)
    if precision is _DOUBLE:
        return max(1e-13, 16 * _DOUBLE.unit * walk)
    # The floor admits Winograd convolution. The ceiling stays under TF32's error of 3e-4.
    return min(max(2e-5, 8 * _SINGLE.unit * walk), 1.2e-4) + precision.rounding


def least_limit(dtype: str, terms: int, has_float64: bool) -> float:
    """Gives the least limit for a user's reference. It is wider where its own error is unknown."""
    limit, precision = tolerance(dtype, terms), precision_of(dtype)
    if precision is _DOUBLE:
        return 1000 * limit
    # In float32 this too stays under TF32's error.
    return limit if has_float64 else max(_SINGLE.limit, limit * (4 if precision.rounding else 2))


def narrow_sum_allowance(dtype: str, terms: int) -> float:
    """Gives the further error of summing in a 16-bit type, in blocks of a few hundred terms."""
    unit = precision_of(dtype).unit if dtype.endswith("float16") else 0.0
    return unit * math.sqrt(min(terms, 256)) / 2


class ModelLimits(NamedTuple):
    """The limits on the relative L2 errors of a built-in model."""

    logits: float  # And the loss.
    gradient: float
    change: float  # Of the weights, over two steps.
    statistics: float  # Of the change in BatchNorm's running statistics.
    # How near a tie the input of a ReLU or a pool may be for rounding to settle it either way.
    doubt: float
    widest_gradient: float = math.inf  # However much such ties could change it.


MODEL_LIMITS = {
    "float64": ModelLimits(1e-10, 1e-10, 1e-6, 1e-6, 1e-12),
    "float32": ModelLimits(1e-4, 1e-4, 1e-3, 2e-3, 2e-5, 0.1),
    "tf32": ModelLimits(3e-2, 3e-2, 3e-2, 3e-2, 4e-3),
    "bfloat16": ModelLimits(0.1, 0.1, 0.1, 0.1, 3e-2),
}
_MOST_DOUBT = 0.03


def model_limits(dtype: str, depth: int, terms: int) -> ModelLimits:
    """Gives the limits for `depth` layers with weights, and a BatchNorm over `terms` values.

    The batch repeats its samples, so the rounding errors of such a sum do not cancel.
    """
    limits = MODEL_LIMITS[dtype]
    growth = min(max(1, terms / 2**15), 100) if dtype in ("float32", "float64") else 1
    return ModelLimits(
        logits=limits.logits * growth,
        gradient=limits.gradient * growth,
        change=limits.change * growth,
        statistics=limits.statistics * math.sqrt(growth),
        doubt=min(limits.doubt * max(growth, depth / 4), _MOST_DOUBT),
        widest_gradient=limits.widest_gradient * min(math.sqrt(growth), 5),
    )
