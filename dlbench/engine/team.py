"""What the engine measures. It sees kernels, and anything else, only through these interfaces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from dlbench.engine.cluster.layout import Layout
from dlbench.engine.contestants import Contestant
from dlbench.results.records import GpuUse, Roofline, Runtime, Status, Work
from dlbench.specs.settings import Setup

if TYPE_CHECKING:
    from dlbench.engine.pool import WorkerPool


class Failure(Exception):
    """Ends one row, and no other."""

    def __init__(
        self, status: Status, reason: str, error: float | None = None, detailed: bool = False
    ) -> None:
        """A timeout is `detailed` if its reason says more than that time ran out."""
        super().__init__(reason)
        self.detailed = detailed
        self.status: Status = status
        self.reason = reason
        self.error = error


@dataclass(frozen=True)
class Seat:
    """Names one worker process. Rows that need the same seat share the process."""

    contestant: Contestant
    setup: Setup
    replicate: int
    role: str = ""  # Tells apart the workers of one team.
    layout: Layout | None = None  # With it, the seat is that of a whole world of ranks.

    @property
    def local_gpu(self) -> int | None:
        return None if self.layout and self.layout.may_be_elsewhere else self.setup.gpu


@dataclass(frozen=True)
class Verified:
    elapsed_ns: int
    error: float | None  # None where there is no reference to check against.
    peak_resident_bytes: int | None = None
    connect_ns: int | None = None


@dataclass(frozen=True)
class Samples:
    wall_ns: list[int]
    cpu_ns: int
    phases_ns: dict[str, list[int]] = field(default_factory=dict)
    device_ns: list[int] = field(default_factory=list)
    throttling: list[str] | None = None
    losses: list[float] = field(default_factory=list)


class Team(Protocol):
    """One replicate of one row: a worker, or several processes that work together.

    A method raises Failure if it cannot finish within `timeout_s`, or at all.
    """

    @property
    def runtime(self) -> Runtime | None: ...

    @property
    def alive(self) -> bool: ...

    def prepare(self, timeout_s: float) -> None: ...

    def work_out(self, trial: int) -> None:
        """Has the right answer ready. Rows share it, so it is on no row's clock."""

    def verify(self, trial: int, timeout_s: float) -> Verified:
        """Gives the timed call the inputs of that trial, calls it once and checks its outputs."""

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples: ...

    def survey(self, call_s: float, timeout_s: float) -> GpuUse | None:
        """Reads power, clocks and memory under load, off the clock. None on the CPU."""

    def close(self) -> None: ...


class Workload(Protocol):
    """What one case runs."""

    def work(self) -> Work: ...

    def footprint_bytes(self) -> int:
        """The host memory that one team needs beyond its idle workers."""

    def reference_bytes(self) -> int:
        """What the coordinator needs for a moment, to work out the right answer."""

    def gpu_bytes(self) -> int:
        """The least memory that one team needs on each GPU that it uses."""

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        """Probes the machine, given its processors in the order that workers take them."""

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        """The workers that a team needs. Raises Failure if this machine cannot seat them."""

    def team(self, pool: "WorkerPool", seats: list[Seat], seed: int) -> Team: ...
