"""A model's outputs as they travel to the coordinator, and what they are held to."""

from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.specs.module import Traits
from dlbench.specs.options import Shape
from dlbench.worker.closeness import rms

_MOST_VALUES = 1 << 23  # Over all outputs and draws of a case.


class Output(NamedTuple):
    shape: Shape
    values: np.ndarray  # All of them, or an evenly spread part.


class Expected(NamedTuple):
    """One output of the reference."""

    name: str
    draws: List[Output]
    limit: float  # On the error of a float32 row.
    least_size: float = 0.0  # Of a gradient, which may be nothing but rounding around zero.


class Traffic(NamedTuple):
    """The values that a language model must read for its last token."""

    weights: int
    cache: int
    sees_all: bool  # Every layer attends to the whole context, with no window.


class Reference(NamedTuple):
    name: str  # What it is, in a phrase.
    about: str  # The model and its inputs, in a sentence.
    batch_size: int
    weights: int  # How many.
    draws: int  # Of inputs to check with.
    kept: int  # The most values of one output that are compared.
    expected: List[Expected]  # Empty if there is a doubt.
    doubt: str = ""  # Why nothing can be checked.
    narrow: str = ""  # A dtype below float32 that the model computes in by itself.
    traits: Traits = Traits()
    attends: bool = False  # It calls scaled_dot_product_attention.
    traffic: Optional[Traffic] = None


def values_kept(outputs: int, draws: int) -> int:
    return max(1024, _MOST_VALUES // (max(1, outputs) * draws))


def thin(array: np.ndarray, most: int) -> Output:
    """It keeps every sample and a whole last axis for as long as it can."""
    if array.size <= most:
        return Output(array.shape, array)
    rows = array.reshape((len(array), -1, array.shape[-1]) if array.ndim > 1 else (1, -1, 1))
    for axis in (1, 0, 2):
        length = rows.shape[axis]
        if rows.size > most:
            count = max(1, length * most // rows.size)
            rows = rows.take(np.linspace(length - 1, 0, count).astype(int), axis)
    return Output(array.shape, rows)


def relative_error(
    outputs: Sequence[Output], expected: Sequence[Output], least_size: float = 0.0
) -> float:
    """In L2, over all draws. For whole numbers it is the share that differ."""
    pairs = list(zip(outputs, expected))
    ours, theirs = (np.concatenate([pair[n].values.ravel() for pair in pairs]) for n in (0, 1))
    if theirs.dtype.kind != "f":
        return float(np.mean(ours != theirs)) if theirs.size else 0.0
    finite = np.isfinite(theirs)
    if not finite.any():
        return 0.0
    ours, theirs = ours[finite].astype(np.float64), theirs[finite].astype(np.float64)
    error = rms(ours - theirs) / (max(rms(theirs), least_size) or 1.0)
    return error if np.isfinite(error) else float("inf")
