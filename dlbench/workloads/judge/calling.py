"""Calls a row's code once at a time, from outside: inputs in, the clock, and outputs out."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dlbench.engine.failure import Failure
from dlbench.engine.workers.pool import Process
from dlbench.specs.judge import Region
from dlbench.worker.device_time import DeviceCall
from dlbench.worker.operations.judge import (
    Buffers,
    CallOnce,
    MeasureOperators,
    WatchThreads,
    WriteBack,
)
from dlbench.workloads.judge import memory
from dlbench.workloads.judge.checks import Capture, Captured
from dlbench.workloads.judge.oracle import CallInputs


@dataclass(frozen=True)
class TimedCall:
    inner_ns: int  # By the worker's clock, around the call alone. This is the sample.
    outer_ns: int  # By ours, around all of the time for which the worker could run.
    cpu_ns: int
    capture: Capture | None
    device: DeviceCall | None = None


class Caller:
    """The worker is stopped except during a request, so it can neither start early nor end late."""

    def __init__(self, process: Process, slot: int, buffers: Buffers, on_gpu: bool) -> None:
        self._process, self._slot, self._buffers, self._on_gpu = process, slot, buffers, on_gpu
        self._outputs: list[Region] = []
        self._call_mode = ""

    @contextlib.contextmanager
    def calling(self, call_mode: str) -> Iterator[None]:
        before, self._call_mode = self._call_mode, call_mode
        try:
            yield
        finally:
            self._call_mode = before

    def call(
        self, inputs: CallInputs, captures: Callable[[int, int], bool], timeout_s: float
    ) -> TimedCall:
        """Makes one call, and then asks `captures`, given its two times, whether to read it out."""
        self._write(inputs)
        request, began_ns = (
            CallOnce(self._slot, inputs.template, self._call_mode),
            time.monotonic_ns(),
        )
        returned = self._process.ask(request, timeout_s)
        outer_ns, self._outputs = time.monotonic_ns() - began_ns, returned.outputs
        if returned.not_plain:
            raise Failure("wrong-result", f"type: {returned.not_plain}")
        inner_ns = max(1, min(returned.elapsed_ns, outer_ns))
        capture = self.capture(timeout_s) if captures(inner_ns, outer_ns) else None
        return TimedCall(inner_ns, outer_ns, returned.cpu_ns, capture, returned.device)

    def _write(self, inputs: CallInputs) -> None:
        for region, array in zip(self._buffers.regions, inputs.arrays, strict=True):
            memory.write(self._buffers.pid, region, array)

    def operator_use(self, inputs: CallInputs, timeout_s: float) -> tuple[float | None, bool]:
        self._write(inputs)
        return self._process.ask(MeasureOperators(inputs.template), timeout_s, self._slot)

    def capture(self, timeout_s: float) -> Capture:
        """Reads the last call's outputs and inputs from the stopped worker."""
        outputs = list(map(self._read, self._outputs))
        if self._on_gpu:
            self._process.ask(WriteBack(), timeout_s, self._slot)
        return Capture(outputs, list(map(self._read, self._buffers.regions)))

    def _read(self, region: Region) -> Captured:
        return Captured(region, memory.read(self._buffers.pid, region))

    def work_left(self, capture: Capture, seconds: float, timeout_s: float) -> str | None:
        """Lets the worker run on after its last call, of which `capture` is."""
        busy_ns = self._process.ask(WatchThreads(seconds), timeout_s, self._slot)
        if capture.outputs and not self.capture(timeout_s).is_like(capture):
            return "work still running: its output changed after the call had returned"
        if busy_ns > 0.2 * seconds * 1e9:
            return "work still running: a thread went on computing after the call had returned"
        return None
