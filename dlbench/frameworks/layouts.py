"""Rearrangements between a spec's tensors and a framework's, for `Route.pack` and `unpack`."""

from typing import Callable, Dict, List, Sequence, Tuple, TypeVar, Union

import numpy as np

from dlbench.frameworks.backend import Arrays
from dlbench.specs.kernels.adamw import AdamW
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import WEIGHTS, Rnn
from dlbench.specs.kernels.sgd import Sgd
from dlbench.specs.options import Shape
from dlbench.specs.settings import WorkerSetup
from dlbench.specs.tensors import volume

T = TypeVar("T")
Rearrange = Callable[[np.ndarray], np.ndarray]


def rearrange(changes: Dict[str, Rearrange]) -> Callable[[Arrays], Arrays]:
    """Applies each change to the tensor of that name and to its gradient."""
    both = {prefix + name: change for name, change in changes.items() for prefix in ("", "d")}
    return lambda arrays: {
        name: both[name](array) if name in both else array for name, array in arrays.items()
    }


def _swapped(array: np.ndarray) -> np.ndarray:
    return array.swapaxes(-1, -2)


def gemm_views(spec: Gemm) -> Callable[[Arrays], Arrays]:
    """Gives the function that turns transposed operands into views, and is its own inverse."""
    flags = {"a": spec.transpose_a, "b": spec.transpose_b}
    return rearrange({name: _swapped for name, transposed in flags.items() if transposed})


def reshaped(shape: Shape) -> Callable[[Arrays], Arrays]:
    """x and y as another view of the same memory."""
    return rearrange(dict.fromkeys("xy", lambda array: array.reshape(shape)))


def fits_cudnn(batch: int, training: bool) -> bool:
    """Whether its BatchNorm takes so many images. PyTorch and Paddle hold it to these limits."""
    return batch <= (880801 if training else 65535)


def as_images(spec: BatchNorm) -> Tuple[Shape, str]:
    """A view for cuDNN, and its layout. Only an NCHW one may still have too large a batch."""
    before, channels, after = spec.folded
    leading = spec.shape[: spec.axis % len(spec.shape)] or (1,)
    batch = leading[0] if fits_cudnn(leading[0], spec.training) else 1
    if after > 1 or batch == before:
        return (before, channels, after, 1), "NCHW"
    width = leading[-1] if len(leading) > 2 else 1
    return (batch, before // batch // width, width, channels), "NHWC"


def prefers_nchw(dtype: str, setup: WorkerSetup) -> bool:
    """cuDNN gains from channels-last only on tensor cores, which these types may not use."""
    return setup.gpu is not None and dtype in ("float32", "float64")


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
    """Gives `pack` and `unpack` for tensors whose axes a framework keeps in another order."""

    def by(order: Shape) -> Rearrange:
        return lambda array: np.ascontiguousarray(array.transpose(order))

    back = {name: by(tuple(np.argsort(order))) for name, order in orders.items()}
    return rearrange({name: by(order) for name, order in orders.items()}), rearrange(back)


class SeparateTensors:
    """An update's vectors as the tensors of a model: its weights, gradients, and any state."""

    def __init__(self, spec: Union[Sgd, AdamW]) -> None:
        self._ends = np.cumsum(spec.sizes)
        self._names = {key: [f"{key}{n}" for n in range(len(self._ends))] for key in spec.inputs()}
        self.names = [name for names in self._names.values() for name in names]
        self.changed = [name for name in self.names if not name.startswith("g")]

    def pack(self, arrays: Arrays) -> Arrays:
        parts = [part for key in self._names for part in np.split(arrays[key], self._ends[:-1])]
        return dict(zip(self.names, parts))

    def unpack(self, arrays: Arrays) -> Arrays:
        kept = {"y" if key == "w" else key: name for key, name in self._names.items() if key != "g"}
        return {
            key: np.concatenate([arrays[name] for name in names]) for key, names in kept.items()
        }

    def roles(self, tensors: Sequence[T], roles: int = 3) -> List[List[T]]:
        count = len(self._ends)
        return [list(tensors[count * role : count * (role + 1)]) for role in range(roles)]


def scalar_y() -> Tuple[Callable[[Arrays], Arrays], ...]:
    """Gives `pack` and `unpack` for a framework whose sum has no axes."""
    return rearrange({"y": np.squeeze}), rearrange({"y": np.atleast_1d})
