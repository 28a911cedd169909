"""Memory for a call's inputs, with the strides, offsets and sharing that `get_inputs()` gave."""

import functools
import importlib
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.checking.arrays import is_tensor
from dlbench.specs.judge import Region, Slot, padded, storage
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume
from dlbench.worker.judge.shared_buffer import Allocate, host_block
from dlbench.worker.judge.tensors import library_of

_CACHE_LINE_BYTES, _PAGE_BYTES = 64, 4096
_MOST_LEADING_BYTES = 1 << 20  # Of a longer offset, only the alignment is kept.


class Placement(NamedTuple):
    """Where a tensor lies in its storage, in bytes."""

    storage: int
    offset: int
    strides: Shape

    def resized(self, item_bytes: int, new_bytes: int) -> "Placement":
        """Gives the same layout, for elements of another size."""
        offset, *strides = (size // item_bytes * new_bytes for size in (self.offset, *self.strides))
        return Placement(self.storage, offset, tuple(strides))


def placement_of(tensor: Any) -> Optional[Placement]:
    """Gives None for a tensor whose layout a kernel cannot see, such as one of JAX's."""
    library = library_of(tensor)
    if library == "jax" or 0 in tensor.shape:
        return None
    if library == "torch":
        if str(tensor.layout) != "torch.strided":
            return None
        size, start = tensor.element_size(), tensor.untyped_storage().data_ptr()
        return Placement(
            start, tensor.storage_offset() * size, tuple(size * n for n in tensor.stride())
        )
    root = owner = tensor
    while owner is not None:
        root, owner = owner if isinstance(owner, np.ndarray) else root, getattr(owner, "base", None)
    start = Region.of(root, "uint8").bounds[0]
    offset = Region.of(tensor).address - start
    is_aligned = not any(step % tensor.itemsize for step in (offset, *tensor.strides))
    return Placement(start, offset, tensor.strides) if is_aligned else None


def laid_out(slots: Sequence[Slot], placements: Sequence[Optional[Placement]]) -> List[Slot]:
    """Gives dense slots the layouts of their placements."""
    found = list(slots)
    blocks: Dict[Any, List[int]] = {}
    for place, (slot, placement) in enumerate(zip(slots, placements)):
        if placement:
            members = blocks.setdefault((placement.storage, slot.library, slot.dtype), [])
            members.append(place)
            found[place] = slot._replace(
                strides=placement.strides, offset=placement.offset, block=members[0]
            )
    for members in blocks.values():
        lead = min(found[place].region.bounds[0] for place in members)
        cut = lead - lead % _PAGE_BYTES if lead > _MOST_LEADING_BYTES else 0
        for place in members:
            found[place] = found[place]._replace(offset=found[place].offset - cut)
    return found


def _new_block(device: str, size_bytes: int, library: str) -> Any:
    if library == "torch" and device != "cpu":
        torch = importlib.import_module("torch")
        return torch.empty(size_bytes, dtype=torch.uint8, device=device)
    raw = np.empty(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES
    return host_block(raw[start : start + size_bytes], library)


def _block_sizes(slots: Sequence[Slot]) -> Dict[int, int]:
    """Gives the bytes of each block of memory, by the first slot that lies in it."""
    sizes: Dict[int, int] = {}
    for place, slot in enumerate(slots):
        owner = place if slot.block is None else slot.block
        sizes[owner] = max(sizes.get(owner, storage(slot.dtype).itemsize), slot.region.bounds[1])
    return sizes


def room_for(slots: Sequence[Slot]) -> int:
    return sum(map(padded, _block_sizes(slots).values()))


def typed(block: Any, dtype: str) -> Any:
    """Gives a row of bytes a type."""
    if is_tensor(block):
        return block.view(getattr(importlib.import_module("torch"), dtype))
    return block.view(storage(dtype))


def view_of(row: Any, region: Region) -> Any:
    """Gives the tensor whose first element lies `region.address` bytes into a typed row."""
    if not is_tensor(row):
        return np.ndarray(region.shape, row.dtype, row.data, region.address, region.strides)
    size = row.element_size()
    steps = [stride // size for stride in region.strides]
    return row.as_strided(region.shape, steps, region.address // size).detach()


def store(view: Any, array: Any, dtype: str) -> None:
    """Copies a stored array into one of any library, on any device."""
    if is_tensor(view) and not is_tensor(array):
        array = as_tensor(np.array(array, order="C"), dtype, "torch", "cpu")
    if is_tensor(view) and 0 in view.stride():  # PyTorch refuses to write to a broadcast.
        once = tuple(slice(None if step else 1) for step in view.stride())
        view, array = view[once], array[once]
    view[...] = array


class InputMemory:
    """Its `arrays` are PyTorch's tensors for that library's slots, and otherwise NumPy's."""

    def __init__(
        self, slots: Sequence[Slot], device: str = "cpu", allocate: Optional[Allocate] = None
    ) -> None:
        allocate = allocate or functools.partial(_new_block, device)
        self._slots = slots
        self._owners = [n if slot.block is None else slot.block for n, slot in enumerate(slots)]
        self._blocks = {
            owner: typed(allocate(size, slots[owner].library), slots[owner].dtype)
            for owner, size in _block_sizes(slots).items()
        }
        self.arrays = [view_of(self._blocks[n], s.region) for n, s in zip(self._owners, slots)]

    def fill(self, arrays: Sequence[Any]) -> "InputMemory":
        """Stores the inputs. Any gaps between their elements get like values, and not zeros."""
        for owner, block in self._blocks.items():
            count, dtype = volume(arrays[owner].shape), self._slots[owner].dtype
            if len(block) > count > 0:
                flat = arrays[owner].reshape(-1)
                store(block[:count], flat.flip(0) if is_tensor(flat) else flat[::-1], dtype)
                while count < len(block):
                    block[count : 2 * count] = block[: min(count, len(block) - count)]
                    count *= 2
        for view, array, slot in zip(self.arrays, arrays, self._slots):
            store(view, array, slot.dtype)
        return self

    def copy_from(self, other: "InputMemory") -> None:
        for owner, block in self._blocks.items():
            block[...] = other._blocks[owner]

    def tensors(self, device: str) -> List[Any]:
        """Gives new objects, in this memory as far as the library and the device allow."""
        tensors = []
        rows: Dict[int, Any] = {}
        for owner, array, slot in zip(self._owners, self.arrays, self._slots):
            if slot.library != "torch":
                tensors.append(as_tensor(array, slot.dtype, slot.library, device))
                continue
            if owner not in rows:
                rows[owner] = self._blocks[owner].to(device)
            tensors.append(view_of(rows[owner], slot.region))
        return tensors


def as_tensor(array: Any, dtype: str, library_name: str, device: str) -> Any:
    """Gives a stored array as one library's tensor."""
    if is_tensor(array):
        return array.to(device)
    library, narrow = importlib.import_module(library_name), array.dtype.name != dtype
    if library_name == "torch":
        narrow = array.dtype == np.uint16 and dtype == "bfloat16"
        tensor = library.from_numpy(array.view(np.int16) if narrow else array)
        return (tensor.view(library.bfloat16) if narrow else tensor).to(device)
    if library_name == "jax":
        values = array.view(library.numpy.bfloat16) if narrow else array
        return library.device_put(values).block_until_ready()
    return array.view()
