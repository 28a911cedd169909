"""Rearrangements between a spec's tensors and a framework's, for `Route.pack` and `unpack`."""

from typing import Callable, Dict, Tuple

import numpy as np

from dlbench.frameworks.backend import Arrays
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import WEIGHTS, Rnn
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume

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


def reshaped(shape: Shape) -> Callable[[Arrays], Arrays]:
    """x and y as another view of the same memory."""
    return rearrange(dict.fromkeys("xy", lambda array: array.reshape(shape)))


def flat_rnn_weights(arrays: Arrays) -> Arrays:
    """The weights end to end in one vector `w`, as cuDNN keeps a single layer's."""
    flat = np.concatenate([arrays[name].ravel() for name in WEIGHTS])
    return {**{name: array for name, array in arrays.items() if name not in WEIGHTS}, "w": flat}


def split_rnn_gradients(spec: Rnn) -> Callable[[Arrays], Arrays]:
    """The inverse of `flat_rnn_weights`, for outputs."""
    shapes = [spec.inputs()[name].shape for name in WEIGHTS]

    def split(arrays: Arrays) -> Arrays:
        if "dw" not in arrays:
            return arrays
        parts = np.split(arrays["dw"], np.cumsum([volume(shape) for shape in shapes[:-1]]))
        named = zip(WEIGHTS, parts, shapes)
        return {**arrays, **{"d" + name: part.reshape(shape) for name, part, shape in named}}

    return split


def transposed(orders: Dict[str, Shape]) -> Tuple[Callable[[Arrays], Arrays], ...]:
    """`pack` and `unpack` for tensors that a framework keeps with their axes in another order."""

    def by(order: Shape) -> Rearrange:
        return lambda array: np.ascontiguousarray(array.transpose(order))

    back = {name: by(tuple(np.argsort(order))) for name, order in orders.items()}
    return rearrange({name: by(order) for name, order in orders.items()}), rearrange(back)
