"""What `judge` runs, and how tensors are described to a process that reads them from another."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from dlbench.specs.options import Shape

LIBRARIES = ("numpy", "torch", "jax")  # Whose tensors a candidate can take.
FLOATS = ("float64", "float32", "float16", "bfloat16")


class SourceFile(NamedTuple):
    """A file as it was when the run was planned, whatever a candidate does to it later."""

    path: str
    text: str  # Its bytes, as Latin-1.


class Problem(NamedTuple):
    """A reference file, in one case."""

    file: SourceFile
    assignments: Tuple[Tuple[str, str], ...]  # Python literals, by variable.
    backward: bool
    seed: int = 0  # Of the weights. Those of the inputs cannot be worked out from it.
    weights_path: str = ""
    max_error: float = 0.0
    dtype: str = ""  # Of the weights and the float inputs, in place of the file's own.


class Slot(NamedTuple):
    """An input tensor, and how it lies in memory."""

    name: str
    library: str
    shape: Shape
    strides: Shape  # In bytes.
    dtype: str
    learned: bool = False  # It gets a gradient.
    upstream: bool = False  # It is an output's gradient, and no argument.
    is_state: bool = False  # It is a variable that the reference updates, and no argument.
    block: Optional[int] = None  # The first of the slots that share its memory.
    offset: int = 0  # In that memory, in bytes.

    @property
    def region(self) -> "Region":
        return Region(self.offset, self.shape, self.strides, self.dtype)


class TensorPlaceholder(NamedTuple):
    """Stands for a tensor among a call's arguments."""

    slot: int


class Template(NamedTuple):
    args: List[Any]
    kwargs: Dict[str, Any]


class Region(NamedTuple):
    """A tensor in a process's memory."""

    address: int
    shape: Shape
    strides: Shape  # In bytes.
    dtype: str

    @classmethod
    def of(cls, array: np.ndarray, dtype: Optional[str] = None) -> "Region":
        address = np.ndarray.__array_interface__.__get__(array)["data"][0]
        return cls(address, array.shape, array.strides, dtype or array.dtype.name)

    @property
    def bounds(self) -> Tuple[int, int]:
        """The first address, and the one after the last."""
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        end = self.address + sum(max(0, reach) for reach in reaches) + storage(self.dtype).itemsize
        return self.address + sum(min(0, reach) for reach in reaches), end

    @property
    def repeats(self) -> bool:
        """Whether it has fewer values in memory than elements, as a broadcast has."""
        first, end = self.bounds
        return end - first < int(np.prod(self.shape)) * storage(self.dtype).itemsize

    def overlaps(self, other: "Region") -> bool:
        return max(self.bounds[0], other.bounds[0]) < min(self.bounds[1], other.bounds[1])


def storage(dtype: str) -> "np.dtype[Any]":
    """NumPy has no bfloat16, so its bits are held as integers."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


def decode(stored: np.ndarray, dtype: str) -> np.ndarray:
    if dtype != "bfloat16":
        return stored
    return np.asarray(stored.astype(np.uint32) << np.uint32(16)).view(np.float32)


def encode(values: np.ndarray, dtype: str) -> np.ndarray:
    """Rounds to the nearest, and keeps the order of the axes in memory."""
    if dtype != "bfloat16":
        return np.asarray(values, dtype)
    bits = np.asarray(values, np.float32).view(np.uint32)
    nearest_even = bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))
    return np.asarray(nearest_even >> np.uint32(16), np.uint16)
