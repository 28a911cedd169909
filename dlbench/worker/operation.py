"""What a worker holds in a slot: one case, placed in a framework and ready to be timed."""

import abc
from typing import TYPE_CHECKING, Any, Callable, Iterable, Optional, Tuple

from dlbench.frameworks.backend import Backend, Tensor
from dlbench.worker import protocol
from dlbench.worker.sampling import take_turn

if TYPE_CHECKING:
    from dlbench.native import Loop

Reply = Tuple[Tuple[Any, ...], protocol.Tensors]


class Operation(abc.ABC):
    memory_is_a_result = False  # If so, it has no peak while it shares the worker.

    def __init__(self, backend: Backend, loop: "Loop", cold_cache: bool = False) -> None:
        self.backend, self.loop = backend, loop
        self.peak_resident_bytes: Optional[int] = None  # While it was timed; the server keeps it.
        self._cold_cache = cold_cache

    @abc.abstractmethod
    def timed_call(self) -> Callable[[], object]: ...

    @abc.abstractmethod
    def answer(self, request: Any, tensors: protocol.Tensors) -> Reply:
        """Any request but Sample."""

    def sample(self, request: protocol.Sample) -> protocol.Sampled:
        call, wait = self.timed_call(), self.backend.wait
        return take_turn(self.loop, self.backend, call, wait, request, self._cold_cache)

    def close(self) -> None:  # noqa: B027
        """Ends what garbage collection would not."""

    def wait(self) -> None:
        if self.backend.wait is not None:
            self.backend.wait()

    def device_of(self, outputs: Iterable[Tensor]) -> str:
        """If any output fell back to another device, that is the one to report."""
        devices = {self.backend.placement(tensor)[0] for tensor in outputs}
        return min(devices, key=lambda device: device == self.backend.setup.device)
