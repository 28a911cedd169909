"""Holds the inputs and outputs of several calls, so that a worker can make them in one waking.

What runs between two calls is kept short: 50 µs of Python evict enough code to triple a 3 µs call.
"""

import ctypes
import mmap
import sys
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.walk import leaves_of
from dlbench.specs.judge import Region, Slot
from dlbench.worker.judge.input_memory import InputMemory

_Glance = Tuple[Any, int]  # A tensor's form, and its address.


def _glance(value: Any) -> Optional[_Glance]:
    """Looks at a plain tensor on the host, and runs none of the user's code."""
    if type(value) is np.ndarray:
        return (value.shape, value.strides, value.dtype), value.__array_interface__["data"][0]
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return None
    base = torch.Tensor
    with torch._C.DisableTorchFunction():
        try:
            form = base.size(value), base.stride(value), value.dtype, value.is_cpu
            return form, base.data_ptr(value)
        except RuntimeError:  # It is sparse.
            return None


def _glances(result: Any) -> List[Optional[_Glance]]:
    only = _glance(result)
    return [only] if only else [_glance(leaf) for _, leaf in leaves_of(result, False)]


class _Output(NamedTuple):
    region: Region
    form: Any
    leading_bytes: int  # Before its first element, if a stride is negative.
    size_bytes: int


def _output(region: Region, form: Any = None) -> _Output:
    first, end = region.bounds
    return _Output(region, form, region.address - first, end - first)


class Ring:
    """Each call runs on the same memory, and has a place here for its inputs and its outputs."""

    def __init__(self, slots: Sequence[Slot], length: int, progress_path: str) -> None:
        self.memory = InputMemory(slots)
        self.places = [InputMemory(slots) for _ in range(length if length > 1 else 0)]
        self._blocks = [list(zip(self.memory.blocks(), place.blocks())) for place in self.places]
        self._copies: List[Dict[int, Tuple[np.ndarray, int]]] = [{} for _ in self.places]
        self._kept: List[List[Tuple[_Output, int]]] = [[] for _ in self.places]
        self._usual: Optional[List[_Output]] = None  # The outputs, if a glance finds them all.
        with open(progress_path, "a+b", buffering=0) as file:
            if not file.tell():
                file.write(b"\0")
            self._progress = mmap.mmap(file.fileno(), 1)

    def bring_inputs(self, place: int) -> None:
        self._progress[0] = place  # It outlasts a crash.
        for used, stored in self._blocks[place]:
            used[:] = stored

    def keep_inputs(self, place: int) -> None:
        for used, stored in self._blocks[place]:
            stored[:] = used

    def keep_usual_outputs(self, place: int, result: Any) -> bool:
        """Copies a result if it has the same form as the last, and tells whether it has."""
        glances, kept = _glances(result), []
        if self._usual is None or len(glances) != len(self._usual):
            return False
        for glance, output in zip(glances, self._usual):
            if glance is None or glance[0] != output.form:
                return False
            kept.append((output, glance[1]))
        self._keep(place, kept)
        return True

    def keep_outputs(self, place: int, result: Any, regions: Sequence[Region]) -> None:
        """Copies any result, given its outputs' regions."""
        glances = _glances(result)
        pairs = zip(regions, glances)
        usual = [
            _output(region, seen[0]) for region, seen in pairs if seen and seen[1] == region.address
        ]
        self._usual = usual if len(usual) == len(regions) == len(glances) else None
        self._keep(place, [(_output(region), region.address) for region in regions])

    @property
    def has_usual_outputs(self) -> bool:
        return self._usual is not None

    def _keep(self, place: int, outputs: List[Tuple[_Output, int]]) -> None:
        self._kept[place], copies = outputs, self._copies[place]
        for number, ((_, _, leading, size), address) in enumerate(outputs):
            if number not in copies or copies[number][0].size < size:
                array = np.empty(size, np.uint8)
                copies[number] = array, array.ctypes.data
            ctypes.memmove(copies[number][1], address - leading, size)

    def outputs(self, place: int) -> Tuple[List[Region], List[int]]:
        """Gives the regions that a call's outputs had, and the addresses of their copies."""
        kept, copies = self._kept[place], self._copies[place]
        regions = [output.region._replace(address=address) for output, address in kept]
        return regions, [copies[n][1] + output.leading_bytes for n, (output, _) in enumerate(kept)]
