"""The precision in which a loaded model computes, judged by its products with weights."""

from collections import Counter
from typing import List, NamedTuple, Optional, Sequence

_NARROW = ("int8", "bfloat16", "float16")
NOTHING_TO_QUANTISE = "it found no matrix product or convolution whose weights it can quantise"


class Product(NamedTuple):
    """A matrix product, a convolution or a recurrent layer."""

    operator: str
    dtype: str  # That it multiplies in.
    weights: int  # How many.


class ComputedPrecision(NamedTuple):
    dtype: str
    converted: Optional[float]
    fall_backs: List[str]


def precision_of(products: Sequence[Product], otherwise: str) -> ComputedPrecision:
    """The narrowest type that any product with weights has. With none, it is `otherwise`."""
    products = [product for product in products if product.weights]
    found = {product.dtype for product in products}
    dtype = next((dtype for dtype in (*_NARROW, "float32", "float64") if dtype in found), otherwise)
    if dtype not in _NARROW or not products:
        return ComputedPrecision(dtype, None, [])
    converted = sum(product.weights for product in products if product.dtype == dtype)
    left = Counter(
        (product.operator, product.dtype) for product in products if product.dtype != dtype
    )
    return ComputedPrecision(
        dtype,
        converted / sum(product.weights for product in products),
        [f"{count} {operator} in {other}" for (operator, other), count in sorted(left.items())],
    )
