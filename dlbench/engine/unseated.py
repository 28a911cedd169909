"""Workloads that take no worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.engine.contestants import Contestant
from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Failure, Seat, Team, Workload
from dlbench.results.records import Work


class Unseated:
    """A subclass adds `work` and `seats`."""

    def footprint_bytes(self) -> int:
        return 0

    reference_bytes = gpu_bytes = footprint_bytes

    def roofline(self, cpus: Sequence[int], again: bool = False) -> None:
        return None

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> Team:
        raise AssertionError("a workload without seats has no team")


@dataclass(frozen=True)
class Refused(Unseated):
    """A case of a suite that cannot run here, and still gets its rows."""

    reason: str
    otherwise: Workload | None = None  # What it would have run, which may lack more.

    def work(self) -> Work:
        return self.otherwise.work() if self.otherwise else Work()

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        failure = refusal(self.otherwise, contestant) if self.otherwise else None
        raise Failure("unavailable", (f"{failure.reason}. Also, " if failure else "") + self.reason)


def refusal(workload: Workload, contestant: Contestant) -> Failure | None:
    """Why a row cannot run here, as far as that is known before anything starts."""
    try:
        workload.seats(contestant, 0)
    except Failure as failure:
        return failure
    return None
