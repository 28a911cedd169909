"""Descriptions of a case's tensors, compact enough to send and to check at any size."""

import functools
import operator
from typing import Iterable, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.specs.options import Shape

# For each axis, the indices to keep, or None for all. Axes left off the end are kept whole.
Selection = Tuple[Optional[np.ndarray], ...]


def volume(shape: Iterable[int]) -> int:
    """The number of elements, in exact integers: `np.prod` overflows on absurd shapes."""
    return functools.reduce(operator.mul, shape, 1)


def select(array: np.ndarray, selection: Sequence[Optional[np.ndarray]]) -> np.ndarray:
    for axis, indices in enumerate(selection):
        if indices is not None:
            array = array[(slice(None),) * axis + (indices,)]
    return array


class Input(NamedTuple):
    """An input tensor, drawn from a normal distribution."""

    shape: Shape
    mean: float = 0.0
    spread: float = 1.0
    # State is not differentiated. The call may update it, and then it is an output too.
    state: bool = False
    below: int = 0  # With it, the values are whole numbers from 0 to below this, drawn evenly.

    @property
    def learned(self) -> bool:
        return not (self.state or self.below)


class Values(NamedTuple):
    """A tensor that repeats `pool` in row-major order until it fills `shape`."""

    pool: np.ndarray
    shape: Shape

    def expand(self) -> np.ndarray:
        array = np.empty(volume(self.shape), self.pool.dtype)
        whole = array.size - array.size % self.pool.size
        array[:whole].reshape(-1, self.pool.size)[...] = self.pool
        array[whole:] = self.pool[: array.size - whole]
        return array.reshape(self.shape)

    def take(self, *selection: Optional[np.ndarray]) -> np.ndarray:
        """A selection in float64, computed without building the whole tensor."""
        if all(indices is None for indices in selection):
            return self.expand().astype(np.float64)
        flat = np.zeros((), np.int64)
        for axis, size in enumerate(self.shape):
            indices = selection[axis] if axis < len(selection) else None
            flat = flat[..., None] * size + (np.arange(size) if indices is None else indices)
        return np.asarray(self.pool[flat % self.pool.size], np.float64)


class Expected(NamedTuple):
    """The right answer for one output, or for a selection of it."""

    values: np.ndarray
    selection: Selection
    terms: int  # How many terms are summed into one element; rounding error grows with it.
    # An element's usual size. It keeps the relative error meaningful when a few elements
    # happen to cancel to almost nothing.
    scale: float = 0.0
    slack: float = 1.0  # Multiplies the tolerance, for outputs that round more than a plain sum.
    alternative: Optional[np.ndarray] = None  # Equally right, where conventions differ.
    narrow_sums: bool = False  # Correct kernels may sum blocks of its terms in a 16-bit type.


class KernelOutput(NamedTuple):
    """What a worker reports of one output."""

    values: np.ndarray  # The selection that was asked for.
    shape: Shape  # The whole output's.
    finite: bool  # Of the whole output.
