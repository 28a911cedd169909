"""Memory for a call's inputs, with the strides, offsets and sharing that `get_inputs()` gave."""

import importlib
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.specs.judge import Region, Slot, storage
from dlbench.specs.options import Shape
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


def _aligned_zeros(size: int) -> np.ndarray:
    raw = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[start : start + size]


class InputMemory:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots = slots
        self._owners = [n if slot.block is None else slot.block for n, slot in enumerate(slots)]
        sizes: Dict[int, int] = {}
        for owner, slot in zip(self._owners, slots):
            sizes[owner] = max(sizes.get(owner, 0), slot.region.bounds[1])
        self._blocks = {
            owner: _aligned_zeros(size).view(storage(slots[owner].dtype))
            for owner, size in sizes.items()
        }
        self.arrays: List[np.ndarray] = [
            np.ndarray(s.shape, storage(s.dtype), self._blocks[owner].data, s.offset, s.strides)
            for owner, s in zip(self._owners, slots)
        ]

    def fill(self, arrays: Sequence[np.ndarray]) -> "InputMemory":
        """Stores the inputs. Any gaps between their elements get like values, and not zeros."""
        for owner, block in self._blocks.items():
            if block.size > arrays[owner].size > 0:
                block[:] = np.resize(arrays[owner].ravel()[::-1], block.size)
        for view, array in zip(self.arrays, arrays):
            view[...] = array
        return self

    def blocks(self) -> List[memoryview]:
        return [block.view(np.uint8).data for block in self._blocks.values()]

    def regions(self) -> List[Region]:
        return [Region.of(array, slot.dtype) for array, slot in zip(self.arrays, self._slots)]

    def tensors(self, device: str) -> List[Any]:
        """Gives new objects, in this memory as far as the library and the device allow."""
        tensors = []
        bases: Dict[int, Any] = {}
        for owner, array, slot in zip(self._owners, self.arrays, self._slots):
            if slot.library != "torch":
                tensors.append(as_tensor(array, slot.dtype, slot.library, device))
                continue
            if owner not in bases:
                bases[owner] = as_tensor(self._blocks[owner], slot.dtype, "torch", device)
            strides = [stride // array.itemsize for stride in slot.strides]
            view = bases[owner].as_strided(slot.shape, strides, slot.offset // array.itemsize)
            tensors.append(view.detach())
        return tensors


def as_tensor(array: np.ndarray, dtype: str, library_name: str, device: str) -> Any:
    """Gives a stored array as one library's tensor."""
    library, narrow = importlib.import_module(library_name), array.dtype.name != dtype
    if library_name == "torch":
        tensor = library.from_numpy(array.view(np.int16) if narrow else array)
        tensor = tensor.view(library.bfloat16) if narrow else tensor
        return tensor if device == "cpu" else tensor.to(device)
    if library_name == "jax":
        typed = array.view(library.numpy.bfloat16) if narrow else array
        return library.device_put(typed).block_until_ready()
    return array.view()
