"""What a worker holds in a slot: one case, placed in a framework and ready to be timed."""

import abc
import contextlib
import time
from typing import (
    Any,
    Callable,
    Dict,
    Iterator,
    List,
    NamedTuple,
    Optional,
    Tuple,
)

from dlbench.frameworks.backend import Backend, Tensor
from dlbench.native import Loop, Setup
from dlbench.worker.device_time import CUPTI, DeviceCall, NoDeviceTime, by_cupti
from dlbench.worker.opened_files import unwatched
from dlbench.worker.process import no_collections

Action = Callable[[], Any]


class Context(NamedTuple):
    """What a worker gives each of its operations."""

    framework: str
    backend: Backend
    loop: Loop


class Timed(NamedTuple):
    """What the native loop runs."""

    call: Callable[..., Any]
    wait: Optional[Action]
    setup: Optional[Setup] = None


class Called(NamedTuple):
    """A verified call, as the framework reports it."""

    elapsed_ns: int  # The first time, with the building of the call.
    peak_resident_bytes: Optional[int]  # While its operation was being timed.
    route: str
    execution: str
    device: str
    dtype: str


class Sampled(NamedTuple):
    wall_ns: List[int]
    cpu_ns: int
    phases_ns: Dict[str, List[int]]
    setup_ns: int = 0  # Off the clock, before all of the blocks' calls together.


class Sample(NamedTuple):
    """Times `blocks` blocks of `calls` calls."""

    calls: int
    blocks: int

    def answer(self, operation: "Operation") -> Sampled:
        with operation.timing():
            return operation.sample(self)

    def in_blocks(self, each_ns: List[int]) -> List[int]:
        return [sum(each_ns[at : at + self.calls]) for at in range(0, len(each_ns), self.calls)]


class DeviceSampled(NamedTuple):
    calls: List[Optional[DeviceCall]]  # None for a call whose records were lost.
    refusal: str = ""  # Why the method does not work here.


class SampleDevice(NamedTuple):
    """Makes `calls` calls of their own, since either method slows the host."""

    method: str
    calls: int

    def answer(self, operation: "Operation") -> DeviceSampled:
        with operation.timing():
            return operation.sample_device(self)


def cpu_time_ns() -> int:
    return round(time.process_time() * 1e9)


@unwatched()
def time_blocks(loop: Loop, timed: Timed, calls: int, blocks: int) -> Sampled:
    call, wait, setup = timed
    start_ns, cpu_start_ns = loop.now_ns(), cpu_time_ns()
    if setup is None:
        wall_ns = loop.sample(call, wait, calls, blocks)
        return Sampled(wall_ns, cpu_time_ns() - cpu_start_ns, {})
    wall_ns = loop.sample(call, wait, calls, blocks, setup)
    cpu_ns, whole_ns = cpu_time_ns() - cpu_start_ns, max(1, loop.now_ns() - start_ns)
    # Reading the CPU time around each call would disturb it, so the calls get their share.
    return Sampled(wall_ns, cpu_ns * sum(wall_ns) // whole_ns, {}, whole_ns - sum(wall_ns))


class Operation(abc.ABC):
    memory_is_a_result = False  # If so, it has no peak while it shares the worker.
    cold_cache = False
    collects_garbage = False  # While it is timed, as it would in the user's own program.

    def __init__(self, context: Context) -> None:
        self.framework, self.backend, self.loop = context
        self.peak_resident_bytes: Optional[int] = None  # While it was timed; the server keeps it.
        self.was_timed = False  # Since the server last read the peak.

    @abc.abstractmethod
    def timed_call(self) -> Action: ...

    def timed(self) -> Timed:
        return Timed(self.timed_call(), self.backend.wait)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        self.was_timed = True
        with contextlib.ExitStack() if self.collects_garbage else no_collections():
            yield

    def sample(self, request: Sample) -> Sampled:
        """One turn, on the native loop."""
        timed, (calls, blocks) = self.timed(), request
        run, wait, setup = timed
        gpu, cold, start_ns = self.backend.setup.gpu, self.cold_cache, cpu_time_ns()
        if gpu is not None and cold:
            each_ns = self.loop.sample_cuda(run, wait, calls * blocks, gpu, None, True, setup)
            return Sampled(request.in_blocks(each_ns), cpu_time_ns() - start_ns, {})
        return time_blocks(self.loop, timed, calls, blocks)

    def sample_device(self, request: SampleDevice) -> DeviceSampled:
        try:
            return DeviceSampled(self._device_calls(request))
        except NoDeviceTime as error:
            return DeviceSampled([], str(error))

    def _device_calls(self, request: SampleDevice) -> List[Optional[DeviceCall]]:
        (run, wait, setup), gpu, cold = self.timed(), self.backend.setup.gpu, self.cold_cache
        assert gpu is not None
        if request.method == CUPTI:
            return by_cupti(self.loop, run, wait, setup, request.calls, gpu if cold else None)
        stream = self.backend.stream()
        if stream is None:
            raise NoDeviceTime(f"{self.framework} exposes no stream for CUDA events")
        try:
            times_ns = self.loop.sample_cuda(run, wait, request.calls, gpu, stream, cold, setup)
        except RuntimeError as error:
            raise NoDeviceTime(f"CUDA events failed: {error}") from None
        return [DeviceCall(time_ns) for time_ns in times_ns]

    def call_once(self) -> Tuple[Any, int]:
        """The timed call's result, and its time with any building of the call."""
        start_ns = self.loop.now_ns()
        result = self.timed_call()()
        self.wait()
        return result, self.loop.now_ns() - start_ns

    def called(
        self, elapsed_ns: int, route: str, execution: str, main: Tensor, *others: Tensor
    ) -> Called:
        """Reports a call. If any output fell back to another device, it names that one."""
        backend = self.backend
        devices = {backend.placement(tensor)[0] for tensor in (main, *others)}
        device = min(devices, key=lambda device: device == backend.setup.device)
        dtype = backend.placement(main)[1]
        return Called(elapsed_ns, self.peak_resident_bytes, route, execution, device, dtype)

    def close(self) -> None:  # noqa: B027
        """Ends what garbage collection would not."""

    def wait(self) -> None:
        if self.backend.wait is not None:
            self.backend.wait()
