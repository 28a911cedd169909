"""NumPy on its BLAS. With no automatic gradients, each route computes its own."""

import functools
from typing import Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Backend, Call, Route, Settings
from dlbench.frameworks.threadpools import blas_settings
from dlbench.specs.settings import KernelJob
from dlbench.specs.tensors import volume

_CACHE_LINE_BYTES = 64


def aligned(shape: Tuple[int, ...], dtype: "np.typing.DTypeLike") -> np.ndarray:
    """An empty array that starts on a cache line, as the other frameworks' tensors do."""
    size = volume(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


class NumpyBackend(Backend):
    plain_cpu = "NumPy"

    def settings(self) -> Settings:
        return blas_settings(np.__version__)

    def place(self, array: np.ndarray, dtype: str) -> np.ndarray:
        if array.ndim > 1 and not array.flags.c_contiguous:
            swapped = array.swapaxes(-1, -2)
            if swapped.flags.c_contiguous:
                return self.place(swapped, dtype).swapaxes(-1, -2)
        return self.refill(aligned(array.shape, dtype), array)

    def refill(self, tensor: np.ndarray, array: np.ndarray) -> np.ndarray:
        tensor[...] = array
        return tensor

    def fetch(self, tensor: np.ndarray) -> np.ndarray:
        return tensor

    def adopt(self, array: np.ndarray) -> np.ndarray:
        return array

    def placement(self, tensor: np.ndarray) -> Tuple[str, str]:
        return "cpu", tensor.dtype.name

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        if execution != "eager":
            raise Unsupported(f"NumPy has no {execution} mode")
        return Call(
            functools.partial(route.forward, *arguments.tensors),
            lambda result: arguments.name_outputs(result if job.backward else [result]),
            lambda: "eager",
        )


BACKEND = NumpyBackend
