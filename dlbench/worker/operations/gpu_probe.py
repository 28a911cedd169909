"""dlbench's GPU timers beside PyTorch's and Triton's own, on one matrix product."""

import functools
import importlib
from typing import Any, Callable, Dict, List, NamedTuple

import numpy as np

from dlbench.errors import Crash
from dlbench.worker.device_time import METHODS
from dlbench.worker.operation import Action, Context, Operation, Sample, SampleDevice

Times = Dict[str, List[float]]  # Nanoseconds, by timer.


class LoadProbe(NamedTuple):
    size: int

    def load(self, context: Context) -> "ProbeOperation":
        return ProbeOperation(context, self.size)


class AgainstWallTime(NamedTuple):
    """The timers take turns call by call, so that all meet the same clock."""

    rounds: int

    def answer(self, probe: "ProbeOperation") -> Times:
        timers: Dict[str, Callable[[], float]] = {"wall time": lambda: probe.wall_ns(1)[0]}
        timers.update(
            {method: functools.partial(probe.one_device_ns, method) for method in METHODS}
        )
        try:
            do_bench = importlib.import_module("triton.testing").do_bench
            timers["do_bench"] = lambda: 1e6 * do_bench(probe.call, 0, 1, return_mode="median")
        except ImportError:
            pass
        rounds = [[timer() for timer in timers.values()] for _ in range(self.rounds + 10)][10:]
        return {name: list(times) for name, times in zip(timers, zip(*rounds))}


class AroundTracing(NamedTuple):
    rounds: int
    calls: int

    def answer(self, probe: "ProbeOperation") -> Times:
        """The wall time before CUPTI first attaches, and after each time that it has left."""
        times: Times = {"before": [], "after": []}
        for name in ["before"] * self.rounds + ["after"] * self.rounds:
            if name == "after":
                probe.device_ns(METHODS[0], 1)
                probe.loop.stop_tracing()
            times[name].append(float(np.median(probe.wall_ns(self.calls))))
        return times


class AgainstProfiler(NamedTuple):
    """The profiler keeps CUPTI afterwards."""

    calls: int

    def answer(self, probe: "ProbeOperation") -> Times:
        ours, profiler = probe.device_ns(METHODS[0], self.calls), probe.torch.profiler
        probe.loop.stop_tracing()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
            probe.wall_ns(self.calls)
        on_gpu = [event for event in profile.events() if event.device_type.name == "CUDA"]
        total_ns = 1e3 * sum(event.time_range.elapsed_us() for event in on_gpu)
        return {METHODS[0]: ours, "torch.profiler": [total_ns / self.calls]}


class OnSideStream(NamedTuple):
    products: int

    def answer(self, probe: "ProbeOperation") -> Times:
        cuda, product = probe.torch.cuda, probe.call
        side, (start, stop) = cuda.Stream(), [cuda.Event(enable_timing=True) for _ in range(2)]

        def hidden() -> None:
            with cuda.stream(side):
                start.record()
                for _ in range(self.products):
                    product()
                stop.record()

        probe.call = hidden
        ours = probe.device_ns(METHODS[0], 3)[-1:]
        return {METHODS[0]: ours, "that stream's own events": [1e6 * start.elapsed_time(stop)]}


class ProbeOperation(Operation):
    def __init__(self, context: Context, size: int) -> None:
        super().__init__(context)
        self.torch: Any = importlib.import_module("torch")
        dtype = "bfloat16" if self.torch.cuda.get_device_capability() >= (8, 0) else "float16"
        values = np.random.default_rng(0).standard_normal((size, size), np.float32)
        a, b, y = (self.backend.place(values, dtype) for _ in range(3))
        self.call: Callable[[], object] = functools.partial(self.torch.mm, a, b, out=y)
        self.wall_ns(2)

    def timed_call(self) -> Action:
        return self.call

    def wall_ns(self, calls: int) -> List[float]:
        return list(Sample(1, calls).answer(self).wall_ns)

    def device_ns(self, method: str, calls: int) -> List[float]:
        made, refusal = SampleDevice(method, calls).answer(self)
        times_ns = [float(call.span_ns) for call in made if call and call.span_ns]
        if len(times_ns) < calls:
            raise Crash(refusal or f"{method} timed only {len(times_ns)} of {calls} calls")
        return times_ns

    def one_device_ns(self, method: str) -> float:
        return self.device_ns(method, 1)[0]
