"""A row's side of the shared buffer: it takes each call's inputs, and leaves its outputs there.

What runs between two calls is kept short: 50 µs of Python evict enough code to triple a 3 µs call.
"""

import ctypes
import mmap
import sys
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.walk import leaves_of
from dlbench.specs.judge import Output, Region, Slot
from dlbench.worker.judge.input_memory import InputMemory
from dlbench.worker.judge.shared_buffer import SharedBuffer, host_block
from dlbench.worker.judge.tensors import library_of

NUMBERS = (bool, int, float, complex, np.bool_, np.int64, np.float32, np.float64)
_COMPARING = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_differ = _COMPARING(("memcmp", ctypes.CDLL(None)))

_Glance = Tuple[Any, int, Any]  # A tensor's form, its address, and any array that was made of it.


def _glance(value: Any) -> Optional[_Glance]:
    """Looks at a plain tensor on the host, and runs none of the user's code."""
    kind, torch = type(value), sys.modules.get("torch")
    if torch is not None and kind is torch.Tensor:
        with torch._C.DisableTorchFunction():
            try:
                form = kind.size(value), kind.stride(value), value.dtype, value.is_cpu
                return (form, kind.is_conj(value), kind.is_neg(value)), kind.data_ptr(value), None
            except RuntimeError:  # It is sparse.
                return None
    if kind is not np.ndarray and kind not in NUMBERS and not _is_jax(value):
        return None
    array = np.asarray(value)
    form = array.shape, array.strides, array.dtype, kind
    return form, array.__array_interface__["data"][0], None if array is value else array


def _is_jax(value: Any) -> bool:
    return type(value).__module__.startswith("jaxlib") and library_of(value) == "jax"


def _glances(result: Any) -> List[Optional[_Glance]]:
    only = _glance(result)
    return [only] if only else [_glance(leaf) for _, leaf in leaves_of(result, False)]


class _Usual(NamedTuple):
    """An output that a glance can find."""

    output: Output
    form: Any
    leading_bytes: int  # Before its first element, if a stride is negative.
    size_bytes: int
    start: int  # Within an area of the buffer.


class Ring:
    """Each call runs on the buffer's first area."""

    def __init__(self, buffer: SharedBuffer, slots: Sequence[Slot], progress_path: str) -> None:
        self.buffer, self._sharing = buffer, buffer.sharing
        self.memory = InputMemory(slots, allocate=buffer.inputs_in(0))
        self._is_on_host, self._area_bytes = buffer.device == "cpu", buffer.sharing.start_of(1)
        self._bytes: Any = (
            buffer.block(0, self._sharing.size_bytes, "").data if self._is_on_host else None
        )
        self._kept: Dict[int, List[Output]] = {}  # By area.
        self._glanced: Dict[int, Tuple[List[_Usual], List[int]]] = {}  # Or these, with addresses.
        self._held: Dict[int, List[Any]] = {}  # What the addresses among them point to.
        self._usual: Optional[List[_Usual]] = None
        with open(progress_path, "a+b", buffering=0) as file:
            if not file.tell():
                file.write(b"\0")
            self._progress = mmap.mmap(file.fileno(), 1)

    def _copy_inputs(self, to_area: int, from_area: int) -> None:
        buffer, size = self.buffer, self._sharing.input_bytes
        to, source = to_area * self._area_bytes, from_area * self._area_bytes
        if self._is_on_host:
            self._bytes[to : to + size] = self._bytes[source : source + size]
        else:
            buffer.block(to, size, "torch").copy_(buffer.block(source, size, "torch"))

    def bring_inputs(self, area: int) -> None:
        self._progress[0] = area  # It outlasts a crash.
        self._copy_inputs(0, area)

    def keep_inputs(self, area: int) -> None:
        """Writing what has not changed would leave dirty lines for the next call to evict."""
        first, size = self.buffer.address, self._sharing.input_bytes
        if not self._is_on_host or _differ(first, first + area * self._area_bytes, size):
            self._copy_inputs(area, 0)

    def keep_usual_outputs(self, area: int, result: Any) -> bool:
        """Copies a result if it has the same form as the last, and tells whether it has."""
        glances, usual, addresses = _glances(result), self._usual, []
        if usual is None or len(glances) != len(usual):
            return False
        first = self.buffer.address + area * self._area_bytes
        for glance, (_, form, leading_bytes, size_bytes, start) in zip(glances, usual):
            if glance is None or glance[0] != form:
                return False
            ctypes.memmove(first + start, glance[1] - leading_bytes, size_bytes)
            addresses.append(glance[1])
        self._glanced[area] = usual, addresses
        return True

    def keep_outputs(self, area: int, result: Any, exposed: Sequence[Tuple[Region, Any]]) -> None:
        """Keeps any result, given its outputs' regions and what holds each."""
        starts = self._sharing.output_starts(area, [region for region, _ in exposed])
        self._glanced.pop(area, None)
        self._held[area] = []
        self._kept[area] = [self._keep(area, *pair, start) for pair, start in zip(exposed, starts)]
        if area and self._is_on_host:
            self._learn(result, self._kept[area], starts, area * self._area_bytes)

    def _keep(self, area: int, region: Region, holder: Any, start: Optional[int]) -> Output:
        is_tensor, size = library_of(holder) == "torch", region.span_bytes
        if not size:
            return Output(region, is_tensor, 0)
        on_gpu = is_tensor and holder.is_cuda
        if not (area or on_gpu):  # After a lone call it can be read from the stopped process.
            self._held[area].append(holder)
            return Output(region, is_tensor, region.bounds[0])
        if start is not None and (self._is_on_host or is_tensor):
            target, address = self.buffer.block(start, size, "torch" if is_tensor else ""), None
        else:
            self._held[area].append(np.empty(size, np.uint8))
            target = host_block(self._held[area][-1], "torch" if is_tensor else "")
            address = self._held[area][-1].ctypes.data
        if is_tensor:
            _copy_span(target, holder, size)
        else:
            ctypes.memmove(target.ctypes.data, region.bounds[0], size)
        return Output(region, is_tensor, address)

    def _learn(
        self, result: Any, outputs: List[Output], starts: List[Optional[int]], area_start: int
    ) -> None:
        glances, usual = _glances(result), []
        for glance, output, start in zip(glances, outputs, starts):
            region = output.region
            is_same = glance and (glance[1] == region.address or glance[2] is not None)
            if glance and is_same and start is not None:
                leading_bytes = region.address - region.bounds[0]
                sizes = leading_bytes, region.span_bytes, start - area_start
                usual.append(_Usual(output, glance[0], *sizes))
        self._usual = usual if len(usual) == len(outputs) == len(glances) else None

    @property
    def has_usual_outputs(self) -> bool:
        return self._usual is not None

    def outputs(self, area: int) -> List[Output]:
        if area not in self._glanced:
            return self._kept[area]
        return [
            usual.output._replace(region=usual.output.region._replace(address=address))
            for usual, address in zip(*self._glanced[area])
        ]

    def release(self) -> None:
        """Lets go of a lone call's outputs, so that the next call is what frees them."""
        self._held.pop(0, None)


def _copy_span(target: Any, tensor: Any, size_bytes: int) -> None:
    """Copies all of the memory from a tensor's first element to its last, on any device."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        count = size_bytes // torch.Tensor.element_size(tensor)
        span = torch.Tensor.detach(tensor).as_strided((count,), (1,))
        target.copy_(span.view(torch.uint8))
