"""Calls a row's code from outside: the request, the clock, and where the outputs are."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.engine.failure import Failure
from dlbench.engine.workers.pool import Process
from dlbench.specs.judge import Output, Sharing, area_of
from dlbench.worker.device_time import DeviceCall
from dlbench.worker.operations.judge import (
    Located,
    MakeCalls,
    MeasureOperators,
    MeasurePeak,
    Returned,
    WatchThreads,
)
from dlbench.workloads.judge import memory
from dlbench.workloads.judge.oracle import CallInputs

_WAKING_NS = 2_000_000  # A call that takes longer does that by itself.


@dataclass(frozen=True)
class TimedCall:
    inner_ns: int  # By the worker's clock, around the call alone. This is the sample.
    outer_ns: int  # By ours: its share of all of the time for which the worker could run.
    cpu_ns: int
    device: DeviceCall | None = None

    @property
    def claimed_ns(self) -> int:
        return self.device.span_ns if self.device else self.inner_ns


class Caller:
    """The worker is stopped except during a request, so it can neither start early nor end late."""

    def __init__(
        self,
        process: Process,
        slot: int,
        located: Located,
        sharing: Sharing,
        on_gpu: bool,
        progress: Path,
    ) -> None:
        self._process, self._slot, self._sharing, self._on_gpu = process, slot, sharing, on_gpu
        self._pid, self.inputs, self._progress = located.pid, located.inputs, progress
        self.most_calls = sharing.most_calls  # In one waking.
        self.may_be_lean = self.is_lean = True
        self.waking_ns = 0  # Spent on bringing the processors up to speed.
        self._returned: list[Returned] = []
        self.call_mode = ""

    @contextlib.contextmanager
    def calling(self, call_mode: str) -> Iterator[None]:
        before, self.call_mode = self.call_mode, call_mode
        try:
            yield
        finally:
            self.call_mode = before

    def call(self, draws: Sequence[CallInputs], timeout_s: float) -> list[TimedCall]:
        """Wakes the worker for one call on each set of inputs that was dealt."""
        templates = [inputs.template for inputs in draws]
        last_ns = self._returned[-1].elapsed_ns if self._returned else 0
        waking_ns = _WAKING_NS if draws[1:] and last_ns < _WAKING_NS and not self._on_gpu else 0
        request = MakeCalls(self._slot, templates, self.call_mode, self.may_be_lean, waking_ns)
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

    def failed_place(self, calls: int) -> int:
        """Gives the place of the call that a waking ended in."""
        with contextlib.suppress(OSError):
            return (int.from_bytes(self._progress.read_bytes()[:1]) - 1) % calls
        return 0

    def operator_use(self, inputs: CallInputs, timeout_s: float) -> tuple[float | None, bool]:
        return self._process.ask(MeasureOperators(inputs.template), timeout_s, self._slot)

    def peak_bytes(self, inputs: CallInputs, timeout_s: float) -> int | None:
        return self._process.ask(MeasurePeak(inputs.template), timeout_s, self._slot)

    def outputs(self, place: int) -> list[Output]:
        """Gives the oracle the outputs of one of the last waking's calls, as they are now."""
        outputs, area = self._returned[place].outputs, area_of(place, len(self._returned))
        starts = self._sharing.output_starts(area, [output.region for output in outputs])
        pairs = zip(outputs, starts, strict=True)
        return [memory.collected(self._pid, own, self._sharing, start) for own, start in pairs]

    def busy_share(self, seconds: float, timeout_s: float) -> float:
        """Lets the worker run on after a lone call, and gives its other threads' share of that."""
        return self._process.ask(WatchThreads(seconds), timeout_s, self._slot) / 1e9 / seconds
