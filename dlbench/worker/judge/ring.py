"""Holds the inputs and outputs of several calls, so that a worker can make them in one waking."""

import ctypes
import mmap
from typing import Dict, List, Sequence, Tuple

import numpy as np

from dlbench.specs.judge import Region, Slot
from dlbench.worker.judge.input_memory import InputMemory


class Ring:
    """Each call runs on the same memory, and has a place here for its inputs and its outputs."""

    def __init__(self, slots: Sequence[Slot], length: int, progress_path: str) -> None:
        self.places = [InputMemory(slots) for _ in range(length if length > 1 else 0)]
        self._outputs: Dict[Tuple[int, int], np.ndarray] = {}
        with open(progress_path, "a+b", buffering=0) as file:
            if not file.tell():
                file.write(b"\0")
            self._progress = mmap.mmap(file.fileno(), 1)

    def begin(self, place: int, memory: InputMemory) -> None:
        """Brings a call's inputs, and notes its place where that outlasts a crash."""
        self._progress[0] = place
        memory.copy_from(self.places[place])

    def end(self, place: int, memory: InputMemory, outputs: Sequence[Region]) -> List[Region]:
        """Copies what a call left, which a later one may overwrite. Gives the outputs' copies."""
        self.places[place].copy_from(memory)
        return [self._copy((place, number), region) for number, region in enumerate(outputs)]

    def _copy(self, key: Tuple[int, int], region: Region) -> Region:
        first, end = region.bounds
        if key not in self._outputs or self._outputs[key].size < end - first:
            self._outputs[key] = np.empty(end - first, np.uint8)
        address = self._outputs[key].ctypes.data
        ctypes.memmove(address, first, end - first)
        return region._replace(address=address + region.address - first)
