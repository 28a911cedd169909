"""A user's own Python file as the engine's workload."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.engine.contestants import Contestant
from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Failure, Seat, Verified
from dlbench.engine.worker_team import WorkerTeam, one_seat
from dlbench.results.records import Work
from dlbench.specs.options import Value
from dlbench.specs.settings import Setup
from dlbench.worker import protocol


@dataclass(frozen=True, slots=True)
class ScriptWorkload:
    """What it does and needs is not known."""

    path: str
    parameters: dict[str, Value]
    setup: Setup
    vendor_kernels_named: bool = False

    def work(self) -> Work:
        return Work()

    def roofline(self, cpus: Sequence[int], again: bool = False) -> None:
        return None

    def footprint_bytes(self) -> int:
        return 0

    def reference_bytes(self) -> int:
        return 0

    def gpu_bytes(self) -> int:
        return 0

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        return one_seat(contestant, self.setup, replicate)

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "ScriptTeam":
        return ScriptTeam(self, pool, seats[0], seed)


class ScriptTeam(WorkerTeam):
    def __init__(self, workload: ScriptWorkload, pool: WorkerPool, seat: Seat, seed: int) -> None:
        super().__init__(pool, seat, seed)
        self._workload, self._contestant = workload, seat.contestant

    def prepare(self, timeout_s: float) -> None:
        workload, who = self._workload, self._contestant
        self._require_setup(workload.vendor_kernels_named)
        case = {"framework": who.framework, "label": who.label, "seed": self._seed}
        request = protocol.Script(self._slot, workload.path, {**workload.parameters, **case})
        self._process.ask(request, timeout_s)

    def verify(self, trial: int, timeout_s: float) -> Verified:
        called, _ = self._process.ask(protocol.Verify(self._slot, []), timeout_s)
        if called.fault:
            raise Failure("wrong-result", called.fault, called.error or None)
        return Verified(called.elapsed_ns, called.error, called.peak_resident_bytes)
