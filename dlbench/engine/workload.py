"""The two interfaces that a kind of workload implements. The engine sees nothing else of it."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.load import LoadMeter
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.errors import Unsupported
from dlbench.results.records import (
    Epoch,
    GpuUse,
    Group,
    Measured,
    Roofline,
    Runtime,
    Status,
    Stretch,
    Work,
)
from dlbench.worker.operation import DeviceSampled
from dlbench.worker.revision_imports import Imported


@dataclass(frozen=True)
class Kind:
    """A kind's name, which its rows record, and where it can run."""

    name: str
    once_in_a_job: bool = False  # Otherwise each task of a launcher's job measures its own node.
    takes_revisions: bool = False  # Its workers can import from a git revision.
    is_slow_to_prepare: bool = False  # So no estimate of its time can be made beforehand.
    replays: bool = False  # Its calls can be captured in a CUDA graph.


@dataclass(frozen=True)
class Sampling:
    """How a workload is to be sampled."""

    times_each_call: bool = False  # Its tails are reported, so each call is a sample of its own.
    has_slow_calls: bool = False  # It may be slow now and then, as users' code may.
    forks: bool = False  # Its replicates may be forks of one process.
    shares_import: bool = False  # Its time is in native code, which an import hardly moves.
    reloads: bool = False  # Its replicates may share a worker.
    mix: int = 1  # Each of its calls runs so many batches, and its time is their mean.
    # Where the case decides the work, and not the budget: its epochs, and the steps in each.
    epochs: int = 0
    steps: int = 0
    stretches: int = 0  # Its turns are stretches of load, so many in a replicate.


@dataclass(frozen=True)
class Verified:
    elapsed_ns: int
    error: float | None  # None where there is no reference to check against.
    peak_resident_bytes: int | None = None
    connect_ns: int | None = None
    setup_ns: int = 0  # Off the clock, before the call.
    too_inexact: bool = False  # The row keeps its time, and is unverified.
    operators_ns: dict[str, float] = field(default_factory=dict)  # From a profiler, for one call.
    returned: Sequence[object] = ()  # Snapshots of a revision's results, for its baseline's.
    epochs: list[Epoch] = field(default_factory=list)


@dataclass(frozen=True)
class Samples:
    wall_ns: list[int]
    cpu_ns: int
    phases_ns: dict[str, list[int]] = field(default_factory=dict)
    throttling: list[str] | None = None
    losses: list[float] = field(default_factory=list)
    setup_ns: int = 0  # Off the clock, before all of the calls together.
    call_ns: list[int] = field(default_factory=list)  # Of each batch of a mix.
    stretch: Stretch | None = None


class Executor(abc.ABC):
    """One replicate of one row: a worker, or several processes that work together.

    A method raises Failure if it cannot finish within `timeout_s`, or at all.
    """

    @property
    def alive(self) -> bool:
        return True

    def read_back(self) -> Runtime | None:
        """Gives what its process has reported of itself."""
        return None

    def prepare(self, timeout_s: float) -> None:  # noqa: B027
        """Loads the case."""

    def compute_reference(self, number: int) -> object:  # noqa: B027
        """Has that check's right answer ready. Rows share it, so it is on no row's clock."""

    @abc.abstractmethod
    def verify(self, number: int, timeout_s: float) -> Verified:
        """Gives the timed call new inputs, calls it once and checks its outputs.

        Check 0 comes before the sampling, and check 1 after it.
        """

    @abc.abstractmethod
    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples: ...

    def rehearse(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        """Makes calls whose times will not count, and which may thus skip a costly set-up."""
        return self.sample(calls, blocks, timeout_s)

    def begin_epochs(self, timeout_s: float) -> None:  # noqa: B027
        """Undoes the warm-up's steps, where the work is a number of epochs."""

    def take_steps(self, steps: int, timeout_s: float) -> Samples:
        """Takes the next steps of an epoch."""
        raise NotImplementedError

    def probe_load(self, timeout_s: float) -> None:
        """Finds what load it can take, from which all rows' stretches get their lengths."""
        raise NotImplementedError

    def stretch_s(self) -> float:
        """Estimates the length of a stretch, once all rows have been probed."""
        raise NotImplementedError

    def take_stretch(self, number: int, timeout_s: float) -> Samples:
        """Puts it under load for that round, until the last request has ended."""
        raise NotImplementedError

    def after_turn(self, timeout_s: float) -> None:  # noqa: B027
        """Does work off the clock that belongs between turns, such as profiling or testing."""

    def imported(self, timeout_s: float) -> Imported:
        """Lists what a revision's row has imported."""
        raise NotImplementedError

    def load_meter(self) -> LoadMeter:
        """Makes a meter for the processes that do its work."""
        return LoadMeter([], [])

    def sample_device(self, method: str, calls: int, timeout_s: float) -> DeviceSampled:
        """Times calls on the GPU, after the wall times, if the workload has device time."""
        raise NotImplementedError

    def end_device_time(self, timeout_s: float) -> str:
        """Leaves CUPTI to any profiler. Says why the device times cannot be trusted, if so."""
        return ""

    def gpu_clock_mhz(self) -> int | None:
        return None

    def gpu_use(self, call_s: float, timeout_s: float) -> GpuUse | None:
        """Reads power, clocks and memory under load, off the clock."""
        return None

    def close(self) -> None:  # noqa: B027
        """Unloads the case."""


class Workload(abc.ABC):
    """What one case runs."""

    kind: Kind

    @property
    def sampling(self) -> Sampling:
        return Sampling()

    def prepare(self, contestant: Contestant, preparation: Preparation) -> "Workload":
        """Makes what its executors need, once its group is next. Raises Failure."""
        return self

    @abc.abstractmethod
    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        """Names the workers that an executor needs. Raises Failure if this machine lacks them."""

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        raise NotImplementedError("only a workload that takes no worker can do without")

    def deliver(self, group: Group, position: int) -> Measured:
        """Hands over what the user asked for beside its row, once that is measured."""
        return group.rows[position]

    def with_options(self, options: Mapping[str, str]) -> "Workload":
        """Gives it a contestant's own dtype or execution mode. Raises Unsupported."""
        raise Unsupported(f"a contestant cannot have its own {' or '.join(options)} here")

    def work(self) -> Work:
        return Work()

    def has_device_time(self) -> bool:
        """Whether it runs on a GPU, in calls whose time there can be measured."""
        return False

    def footprint_bytes(self) -> int:
        """The host memory that one executor needs beyond its idle workers."""
        return 0

    def loading_s(self) -> float:
        """Estimates a replicate's seconds without its calls."""
        return self.footprint_bytes() / 1e9

    def reference_bytes(self) -> int:
        """What the coordinator needs for a moment, to compute the right answer."""
        return 0

    def gpu_bytes(self) -> int:
        """The least memory that one executor needs on each GPU that it uses."""
        return 0

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        """Probes the machine, given its processors in the order that workers take them."""
        return None

    def refusal(self, contestant: Contestant) -> Failure | None:
        """Why a row cannot run here, as far as that is known before anything starts."""
        try:
            self.workers(contestant, 0)
        except Failure as failure:
            return failure
        return None


@dataclass
class Refused(Workload):
    """A case of a suite that cannot run here, and still gets its rows."""

    kind: Kind
    reason: str
    otherwise: Workload | None = None  # What it would have run, which may lack more.
    status: Status = "unavailable"

    def with_options(self, options: Mapping[str, str]) -> Workload:
        return self

    @property
    def sampling(self) -> Sampling:
        """Asks for nothing that would change how the group's other rows are sampled."""
        return self.otherwise.sampling if self.otherwise else Sampling(forks=True, reloads=True)

    def has_device_time(self) -> bool:
        return self.otherwise is None or self.otherwise.has_device_time()

    def work(self) -> Work:
        return self.otherwise.work() if self.otherwise else Work()

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        failure = self.otherwise.refusal(contestant) if self.otherwise else None
        raise Failure(self.status, (f"{failure.reason}. Also, " if failure else "") + self.reason)
