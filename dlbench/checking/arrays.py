"""The few operations that NumPy's arrays and PyTorch's tensors spell differently.

With them, a tensor is checked on the device where it lies.
"""

import sys
from typing import Any, NamedTuple, Tuple

import numpy as np


class Array(NamedTuple):
    values: Any  # A NumPy array or a PyTorch tensor.
    dtype: str  # That which it had, and NumPy may lack. For a Python number, `float`.


def library(values: Any) -> Any:
    return np if isinstance(values, (np.ndarray, np.generic)) else sys.modules["torch"]


def together(one: Any, other: Any) -> Tuple[Any, Any]:
    """Brings two arrays into one library. The first tensor among them stays on its device."""
    tensors = [values for values in (one, other) if library(values) is not np]
    if not tensors:
        return one, other
    move, device = sys.modules["torch"].as_tensor, tensors[0].device
    return move(one, device=device), move(other, device=device)


def kind_of(values: Any) -> str:
    """Gives NumPy's letter for the kind of dtype. A tensor of whole numbers gets `i`."""
    if library(values) is np:
        return str(values.dtype.kind)
    return "c" if values.is_complex() else "f" if values.is_floating_point() else "i"


def widened(values: Any) -> Any:
    if library(values) is np:
        with np.errstate(invalid="ignore"):  # A signalling NaN warns as it is widened.
            return values.astype(np.result_type(values, np.float64), copy=False)
    return values.cdouble() if values.is_complex() else values.double()


def median(values: Any) -> float:
    if library(values) is np:
        return float(np.median(values))
    return float(values.median() - (-values).median()) / 2  # PyTorch's is the lower of two.


def rms(values: Any) -> float:
    with np.errstate(over="ignore"):
        return float(library(values).square(values).mean() ** 0.5)
