"""Calls a row's code from outside: inputs in, the clock, and outputs out."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.engine.failure import Failure
from dlbench.engine.workers.pool import Process
from dlbench.specs.judge import Region
from dlbench.worker.device_time import DeviceCall
from dlbench.worker.operations.judge import (
    Buffers,
    MakeCalls,
    MeasureOperators,
    MeasurePeak,
    Returned,
    WatchThreads,
    WriteBack,
)
from dlbench.workloads.judge import memory
from dlbench.workloads.judge.checks import Capture, Captured
from dlbench.workloads.judge.oracle import CallInputs

_WAKING_NS = 2_000_000  # A call that takes longer does that by itself.


@dataclass(frozen=True)
class TimedCall:
    inner_ns: int  # By the worker's clock, around the call alone. This is the sample.
    outer_ns: int  # By ours: its share of all of the time for which the worker could run.
    cpu_ns: int
    device: DeviceCall | None = None


class Caller:
    """The worker is stopped except during a request, so it can neither start early nor end late."""

    def __init__(
        self, process: Process, slot: int, buffers: Buffers, on_gpu: bool, progress: Path
    ) -> None:
        self._process, self._slot, self._buffers, self._on_gpu = process, slot, buffers, on_gpu
        self._progress = progress
        self.most_calls = max(1, len(buffers.ring))  # In one waking.
        self.may_be_lean = self.is_lean = True
        self.waking_ns = 0  # Spent on bringing the processors up to speed.
        self._returned: list[Returned] = []
        self._inputs: list[list[Region]] = []
        self._call_mode = ""

    @contextlib.contextmanager
    def calling(self, call_mode: str) -> Iterator[None]:
        before, self._call_mode = self._call_mode, call_mode
        try:
            yield
        finally:
            self._call_mode = before

    def call(self, draws: Sequence[CallInputs], timeout_s: float) -> list[TimedCall]:
        """Wakes the worker for one call on each set of inputs."""
        self._inputs = self._buffers.ring if len(draws) > 1 else [self._buffers.regions]
        for regions, inputs in zip(self._inputs, draws, strict=False):
            self._write(regions, inputs)
        templates = [inputs.template for inputs in draws]
        last_ns = self._returned[-1].elapsed_ns if self._returned else 0
        waking_ns = _WAKING_NS if draws[1:] and last_ns < _WAKING_NS and not self._on_gpu else 0
        request = MakeCalls(self._slot, templates, self._call_mode, self.may_be_lean, waking_ns)
        self.waking_ns += waking_ns
        began_ns = time.monotonic_ns()
        self._returned = self._process.ask(request, timeout_s)
        outer_ns = time.monotonic_ns() - began_ns
        if len(self._returned) != len(draws):
            raise Failure("wrong-result", "tampering: it left calls out")
        if not_plain := next((one.not_plain for one in self._returned if one.not_plain), ""):
            raise Failure("wrong-result", f"type: {not_plain}")
        self.is_lean = self._returned[0].is_lean if draws[1:] else self.is_lean
        share_ns = outer_ns // len(draws)
        return [
            TimedCall(max(1, min(one.elapsed_ns, outer_ns)), share_ns, one.cpu_ns, one.device)
            for one in self._returned
        ]

    def failed_place(self) -> int:
        """Gives the place of the call that the last waking ended in."""
        with contextlib.suppress(OSError):
            return int.from_bytes(self._progress.read_bytes()[:1]) if self._inputs[1:] else 0
        return 0

    def _write(self, regions: list[Region], inputs: CallInputs) -> None:
        for region, array in zip(regions, inputs.arrays, strict=True):
            memory.write(self._buffers.pid, region, array)

    def operator_use(self, inputs: CallInputs, timeout_s: float) -> tuple[float | None, bool]:
        self._write(self._buffers.regions, inputs)
        return self._process.ask(MeasureOperators(inputs.template), timeout_s, self._slot)

    def peak_bytes(self, inputs: CallInputs, timeout_s: float) -> int | None:
        self._write(self._buffers.regions, inputs)
        return self._process.ask(MeasurePeak(inputs.template), timeout_s, self._slot)

    def capture(self, place: int, timeout_s: float) -> Capture:
        """Reads what one of the last waking's calls left, from the stopped worker."""
        returned = self._returned[place]
        outputs = self._read(returned.outputs, returned.copies)
        if self._on_gpu and len(self._returned) == 1:
            self._process.ask(WriteBack(), timeout_s, self._slot)
        inputs = [region.address for region in self._inputs[place]]
        return Capture(outputs, self._read(self._buffers.regions, inputs))

    def _read(self, regions: list[Region], copies: list[int] | None) -> list[Captured]:
        pairs = zip(regions, copies or [region.address for region in regions], strict=False)
        return [
            Captured(region, memory.read(self._buffers.pid, region._replace(address=copy)))
            for region, copy in pairs
        ]

    def work_left(self, capture: Capture, seconds: float, timeout_s: float) -> str | None:
        """Lets the worker run on after a lone call, of which `capture` is."""
        busy_ns = self._process.ask(WatchThreads(seconds), timeout_s, self._slot)
        if capture.outputs and not self.capture(0, timeout_s).is_like(capture):
            return "work still running: its output changed after the call had returned"
        if busy_ns > 0.2 * seconds * 1e9:
            return "work still running: a thread went on computing after the call had returned"
        return None
