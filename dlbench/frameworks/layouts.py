"""Rearrangements between a spec's tensors and a framework's, for `Route.pack` and `unpack`."""

from typing import Callable, Dict

import numpy as np

from dlbench.frameworks.backend import Arrays
from dlbench.specs.kernels.gemm import Gemm

Rearrange = Callable[[np.ndarray], np.ndarray]


def rearrange(changes: Dict[str, Rearrange]) -> Callable[[Arrays], Arrays]:
    """Applies each change to the tensor of that name and to its gradient."""
    both = {prefix + name: change for name, change in changes.items() for prefix in ("", "d")}
    return lambda arrays: {
        name: both[name](array) if name in both else array for name, array in arrays.items()
    }


def gemm_views(spec: Gemm) -> Callable[[Arrays], Arrays]:
    """For frameworks with strides: a transposed operand is a view. This is its own inverse."""
    flags = {"a": spec.transpose_a, "b": spec.transpose_b}
    return rearrange({name: np.transpose for name, transposed in flags.items() if transposed})
