"""How far a correct result may lie from the float64 reference."""

import math
from typing import NamedTuple


def tolerance(dtype: str, terms: int) -> float:
    """The limit on the relative L2 error of an output whose elements each sum `terms` terms.

    Rounding errors add up like a random walk, so the limit grows with the root of `terms`.
    """
    walk = math.sqrt(terms)
    if dtype == "float64":
        return max(1e-13, 16 * 2.0**-53 * walk)
    # The floor admits Winograd convolution. The ceiling stays under TF32's error of 3e-4.
    accumulated = min(max(2e-5, 8 * 2.0**-24 * walk), 1.2e-4)
    # The narrow types sum in float32; what they lose is the rounding of operands and result.
    rounding = {"float32": 0.0, "tf32": 4 * 2.0**-11, "float16": 4 * 2.0**-11, "bfloat16": 2.0**-7}
    return accumulated + rounding[dtype]


def narrow_sum_allowance(dtype: str, terms: int) -> float:
    """The further error of summing in a 16-bit type, in blocks of a few hundred terms."""
    unit = {"float16": 2.0**-11, "bfloat16": 2.0**-8}.get(dtype, 0.0)
    return unit * math.sqrt(min(terms, 256)) / 2


class ModelLimits(NamedTuple):
    """On the relative L2 errors of a whole model."""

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
    """For `depth` layers with weights, and a BatchNorm that sums up to `terms` values.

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
