"""What `judge` runs, and how tensors are described to a process that reads them from another."""

import sys
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume

LIBRARIES = ("numpy", "torch", "jax")  # Whose tensors a candidate can take.
FLOATS = ("float64", "float32", "float16", "bfloat16")
ALIGNMENT = 512  # That of PyTorch's tensors on a GPU.
LARGE_BYTES = 1 << 26  # Of a call's inputs and outputs. Past it, memory counts for more than time.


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
    def span_bytes(self) -> int:
        first, end = self.bounds
        return end - first

    @property
    def repeats(self) -> bool:
        """Whether it has fewer values in memory than elements, as a broadcast has."""
        return self.span_bytes < volume(self.shape) * storage(self.dtype).itemsize

    def overlaps(self, other: "Region") -> bool:
        return max(self.bounds[0], other.bounds[0]) < min(self.bounds[1], other.bounds[1])


def padded(size_bytes: int) -> int:
    """Gives the room that a tensor takes in a shared buffer. Not even an empty one has none."""
    return (size_bytes // ALIGNMENT + 1) * ALIGNMENT


class Output(NamedTuple):
    """One output of a call. It is in the shared buffer, unless it has an `address` or `data`."""

    region: Region  # As the call returned it.
    is_tensor: bool
    address: Optional[int] = None  # Of its first byte, on the host in its row's process.
    data: Optional[np.ndarray] = None  # Its bytes, if the buffer has no room for them.


class Sharing(NamedTuple):
    """The buffer that a case's oracle shares with its rows. No answer is ever put there.

    It has areas that each hold one call's inputs, and then its outputs. Every call runs on the
    first. Where several calls share a waking, the others hold them before and after.
    """

    input_bytes: int
    output_bytes: int
    most_calls: int  # In one waking.
    path: str = ""  # Of a file in memory.
    handle: str = ""  # In its place, that of a GPU's memory, in hexadecimal.

    @property
    def size_bytes(self) -> int:
        return self.start_of(self.most_calls + 1 if self.most_calls > 1 else 1)

    def start_of(self, area: int) -> int:
        return area * (self.input_bytes + self.output_bytes)

    def output_starts(self, area: int, regions: Sequence[Region]) -> List[Optional[int]]:
        """Places a call's outputs. One for which there is no room gets None."""
        at, starts = self.start_of(area) + self.input_bytes, []
        for region in regions:
            fits = at + padded(region.span_bytes) <= self.start_of(area + 1)
            starts.append(at if fits else None)
            at += padded(region.span_bytes) if fits else 0
        return starts


def area_of(place: int, calls: int) -> int:
    """Gives the area of one of a waking's calls."""
    return place + 1 if calls > 1 else 0


def storage(dtype: str) -> "np.dtype[Any]":
    """NumPy has no bfloat16, so its bits are held as integers."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


def row_major(shape: Shape, dtype: str) -> Shape:
    """Gives the strides, in bytes, of a plain tensor."""
    return tuple(storage(dtype).itemsize * volume(shape[axis + 1 :]) for axis in range(len(shape)))


def decode(stored: Any, dtype: str) -> Any:
    """Gives an array's values. A PyTorch tensor is stored in its own type."""
    if dtype != "bfloat16" or not isinstance(stored, np.ndarray):
        return stored
    return np.asarray(stored.astype(np.uint32) << np.uint32(16)).view(np.float32)


def encode(values: Any, dtype: str) -> Any:
    """Rounds to the nearest, and keeps the order of the axes in memory."""
    if not isinstance(values, (np.ndarray, np.generic)):
        return values.to(getattr(sys.modules["torch"], dtype))
    if dtype != "bfloat16":
        return np.asarray(values, dtype)
    bits = np.asarray(values, np.float32).view(np.uint32)
    nearest_even = bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))
    return np.asarray(nearest_even >> np.uint32(16), np.uint16)
