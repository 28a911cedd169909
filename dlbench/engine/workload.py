"""The two interfaces that a kind of workload implements. The engine sees nothing else of it."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.errors import Unsupported
from dlbench.results.records import GpuUse, Roofline, Runtime, Status, Work
from dlbench.worker.operation import DeviceSampled
from dlbench.worker.revision_imports import Imported


@dataclass(frozen=True)
class Kind:
    """A kind's name, which its rows record, and how the engine is to sample it."""

    name: str
    times_each_call: bool = False  # Its tails are reported, so each call is a sample of its own.
    once_in_a_job: bool = False  # Otherwise each task of a launcher's job measures its own node.
    takes_revisions: bool = False  # Its workers can import from a git revision.
    forks: bool = False  # Its replicates may be forks; see schedule/replication.py.
    runs_users_code: bool = False  # It may be slow now and then; see schedule/scouting.py.
    reloads: bool = False  # Its replicates may share a worker.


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


@dataclass(frozen=True)
class Samples:
    wall_ns: list[int]
    cpu_ns: int
    phases_ns: dict[str, list[int]] = field(default_factory=dict)
    throttling: list[str] | None = None
    losses: list[float] = field(default_factory=list)
    setup_ns: int = 0  # Off the clock, before all of the calls together.


class Executor(abc.ABC):
    """One replicate of one row: a worker, or several processes that work together.

    A method raises Failure if it cannot finish within `timeout_s`, or at all.
    """

    runtime: Runtime

    @property
    @abc.abstractmethod
    def alive(self) -> bool: ...

    @abc.abstractmethod
    def prepare(self, timeout_s: float) -> None: ...

    def compute_reference(self, number: int) -> object:  # noqa: B027
        """Has that check's right answer ready. Rows share it, so it is on no row's clock."""

    @abc.abstractmethod
    def verify(self, number: int, timeout_s: float) -> Verified:
        """Gives the timed call new inputs, calls it once and checks its outputs.

        Check 0 comes before the sampling, and check 1 after it.
        """

    @abc.abstractmethod
    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples: ...

    def after_turn(self, timeout_s: float) -> None:  # noqa: B027
        """For work off the clock that should meet the same machine as the samples."""

    def imported(self, timeout_s: float) -> Imported:
        """Asked only of a revision's row."""
        raise NotImplementedError

    def processes(self) -> list[int]:
        """The ids of all that do its work; none if some of them are not on this machine."""
        return []

    def sample_device(self, method: str, calls: int, timeout_s: float) -> DeviceSampled:
        """Asked only where the workload has device time, and after the wall times."""
        raise NotImplementedError

    def end_device_time(self, timeout_s: float) -> None:  # noqa: B027
        """Leaves CUPTI to any profiler."""

    def gpu_clock_mhz(self) -> int | None:
        return None

    def gpu_use(self, call_s: float, timeout_s: float) -> GpuUse | None:
        """Reads power, clocks and memory under load, off the clock."""
        return None

    @abc.abstractmethod
    def close(self) -> None: ...


class Workload(abc.ABC):
    """What one case runs."""

    kind: Kind

    @abc.abstractmethod
    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        """Those that an executor needs. Raises Failure if this machine cannot give them."""

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        raise NotImplementedError("only a workload that takes no worker can do without")

    def with_options(self, options: Mapping[str, str]) -> "Workload":
        """As a contestant with its own dtype or execution runs it. Raises Unsupported."""
        raise Unsupported(f"a contestant cannot have its own {' or '.join(options)} here")

    def work(self) -> Work:
        return Work()

    def has_device_time(self) -> bool:
        """Whether it runs on a GPU, in calls whose time there can be measured."""
        return False

    def fixed_calls(self) -> int | None:
        """How many calls a replicate makes, where the case decides that and not the budget."""
        return None

    def footprint_bytes(self) -> int:
        """The host memory that one executor needs beyond its idle workers."""
        return 0

    def loading_s(self) -> float:
        """Roughly, for a replicate: all but its calls. Only estimates use it."""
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

    def has_device_time(self) -> bool:
        return self.otherwise is None or self.otherwise.has_device_time()

    def work(self) -> Work:
        return self.otherwise.work() if self.otherwise else Work()

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        failure = self.otherwise.refusal(contestant) if self.otherwise else None
        raise Failure(self.status, (f"{failure.reason}. Also, " if failure else "") + self.reason)
