"""What a worker needs from a framework."""

import abc
import contextlib
import socket
from typing import Any, Callable, ContextManager, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.collective import Membership
from dlbench.specs.settings import KernelJob, WorkerSetup

Arrays = Dict[str, np.ndarray]
Tensor = Any  # The framework's own type.
NO_BLAS = "it has no BLAS library, so its matrix products are far slower than they need be"


class Route(NamedTuple):
    """One framework's way to compute one kernel."""

    name: str  # The operator, with any copy or transpose that is timed with it.
    forward: Callable[..., Tensor]  # Takes the packed tensors in order; returns y.
    # Off the clock, these turn the spec's inputs into the arguments of `forward` (and dy), and
    # the outputs (y, the arguments' gradients, state) back into the spec's.
    pack: Callable[[Arrays], Arrays] = dict
    unpack: Callable[[Arrays], Arrays] = dict
    execution: str = "eager"  # The mode used unless the case names one.
    takes_out: bool = False  # `forward` can write into a tensor passed as `out`.
    wide: Sequence[str] = ()  # Arguments that stay float32 beside 16-bit data.
    returns: Sequence[str] = ()  # State that `forward` returns after y, instead of updating it.
    training: bool = False  # For frameworks that take this from the call, not from the operator.
    adjacent: Sequence[str] = ()  # Arguments that should lie end to end in one buffer.
    updated: Sequence[str] = ()  # Arguments that `forward` may overwrite. They reach `unpack`.
    around: Callable[[], ContextManager[Any]] = contextlib.ExitStack  # Entered off the clock.
    # Given the arguments of `forward`, what the framework chose to run, for the end of `name`.
    read_back: Optional[Callable[..., str]] = None


class Arguments(NamedTuple):
    """The placed tensors. A framework with immutable tensors finds new ones in the same list."""

    names: List[str]  # The arguments of `forward`, then dy if there is a backward pass.
    tensors: List[Tensor]
    learned: List[int]  # The positions of those that get a gradient.

    def name_outputs(
        self, results: Sequence[Tensor], state: Sequence[str] = ()
    ) -> Dict[str, Tensor]:
        """Names y, the state that follows it, and then the gradients."""
        gradients = ["d" + self.names[index] for index in self.learned]
        return dict(zip(["y", *state, *gradients], results))


class Call(NamedTuple):
    run: Callable[[], Any]  # What is timed.
    outputs: Callable[[Any], Dict[str, Tensor]]  # Finds the outputs, given what `run` returned.
    execution: Callable[[], str]  # The mode that really ran; asked after each verified call.


class Settings(NamedTuple):
    """The settings as the framework itself reports them, with None where it cannot say."""

    version: str
    threads: Optional[int]
    vendor_kernels: Optional[bool]
    libraries: str = ""
    warnings: Sequence[str] = ()


class Backend(abc.ABC):
    """One framework, imported and set up. Raises Unsupported or Unavailable where it cannot be."""

    # Returns when all queued work is done. None if calls are synchronous.
    wait: Optional[Callable[[], object]] = None
    collective: Optional["Collective"] = None  # Once this process has joined other ranks.
    plain_cpu = ""  # Its name, if it has neither a GPU nor a switch for vendor kernels here.
    skips_gradients = False  # Whether `build` computes only those of `Arguments.learned`.

    def __init__(self, setup: WorkerSetup) -> None:
        self.setup = setup
        if self.plain_cpu and setup.gpu is not None:
            raise Unsupported(f"dlbench runs {self.plain_cpu} on the CPU only")
        if self.plain_cpu and not setup.vendor_kernels:
            raise Unsupported(f"{self.plain_cpu} has no vendor kernels that can be turned off")

    @abc.abstractmethod
    def settings(self) -> Settings: ...

    @abc.abstractmethod
    def place(self, array: np.ndarray, dtype: str) -> Tensor:
        """A copy of `array` on the device."""

    @abc.abstractmethod
    def refill(self, tensor: Tensor, array: np.ndarray) -> Tensor:
        """Overwrites `tensor` and returns it, or returns its replacement."""

    @abc.abstractmethod
    def fetch(self, tensor: Tensor) -> np.ndarray:
        """The values on the host; bfloat16 comes as float32."""

    @abc.abstractmethod
    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        """The device and dtype that `tensor` really has."""

    @abc.abstractmethod
    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        """The call to time. What this takes is counted into the first call."""

    def adopt(self, array: np.ndarray) -> Tensor:
        """A ready tensor of `array`'s values, in the same memory if the framework allows."""
        return self.place(array, array.dtype.name)

    def expose(self, tensor: Tensor) -> np.ndarray:
        """The inverse of `adopt`."""
        return self.fetch(tensor)

    def stream(self) -> Optional[int]:
        """The handle of the CUDA stream that calls run on, if the framework exposes it."""
        return None

    def classify(self, error: Exception) -> Optional[str]:
        """Gives `unsupported` or `out-of-memory`, if that is what the framework's error means."""
        return None

    def release(self) -> None:  # noqa: B027
        """Returns cached device memory, once a case's tensors are gone."""


class Collective(abc.ABC):
    """A framework's distributed engine. It joins the other ranks for the process's life."""

    route: str
    kind = "all-reduce"

    def __init__(self, backend: Backend, membership: Membership, reserved: socket.socket) -> None:
        """Joins the ranks. `reserved` is bound to this rank's port, and must be used or closed."""
        self.backend, self.membership = backend, membership
        self._meet: List[Callable[[], Tensor]] = []

    @abc.abstractmethod
    def summing(self, values: List[Tensor]) -> Callable[[], Tensor]:
        """A call that gives the sum, over all ranks, of what `values[0]` then is."""

    def barrier(self) -> None:
        if not self._meet:
            self._meet.append(self.summing([self.backend.place(np.zeros(1), "float32")]))
        self.backend.fetch(self._meet[0]())
