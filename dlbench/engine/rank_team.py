"""A team of ranks, and the all-reduce as its simplest workload."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.engine.cluster.layout import Layout
from dlbench.engine.cluster.world import Reply, World
from dlbench.engine.contestants import Contestant
from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Failure, Samples, Seat, Verified
from dlbench.engine.worker_team import WorkerTeam, one_seat, require_present
from dlbench.frameworks.catalogue import find_framework
from dlbench.results.records import Work
from dlbench.specs.settings import ITEM_BYTES, Setup
from dlbench.stats.scaling import split_steps
from dlbench.worker import protocol


def world_seat(contestant: Contestant, setup: Setup, replicate: int, layout: Layout) -> list[Seat]:
    if layout.launcher == "local" and setup.gpu is not None:
        last = max(layout.gpus[: layout.ranks], default=setup.gpu + layout.ranks - 1)
        require_present(contestant, setup._replace(device=f"cuda:{last}"))
    one_seat(contestant, Setup() if layout.may_be_elsewhere else setup, replicate)
    if layout.ranks > 1 and not find_framework(contestant.framework).distributes:
        raise Failure(
            "unsupported", f"dlbench has no distributed engine for {contestant.framework}"
        )
    return [Seat(contestant, setup._replace(shared=layout.ranks > 1), replicate, layout=layout)]


class RankTeam(WorkerTeam):
    def __init__(self, pool: WorkerPool, seat: Seat, seed: int) -> None:
        WorkerTeam.__init__(self, pool, seat, seed)
        assert isinstance(self._process, World)
        self._world = world = self._process
        # Of the first rank, which need not have the first GPU.
        self._setup = world.places[0].setup
        cpus = {cpu for ready in world.ready for cpu in ready.cpus} if world.is_local else set()
        self.runtime = replace(
            self.runtime,
            cpus=sorted(cpus),
            exchange=world.exchange,
            ranks=world.facts(),
            warnings=[*self.runtime.warnings, *pool.worker(seat).warnings],
        )

    def _slowest_call(self, replies: Sequence[Reply]) -> protocol.Called:
        """The first rank's answer with the slowest's time, once all have been found sound."""
        calls: list[protocol.Called] = [called for called, _ in replies]
        for rank, (called, place) in enumerate(zip(calls, self._world.places, strict=True)):
            strayed = called.device != place.setup.device
            if fault := called.fault or (strayed and f"it ran on {called.device}"):
                raise Failure("wrong-result", f"{self._world.name(rank)}: {fault}")
        return calls[0]._replace(elapsed_ns=max(called.elapsed_ns for called in calls))

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        replies = self._world.ask_all(protocol.Sample(self._slot, calls, blocks), timeout_s)
        turns: list[protocol.Sampled] = [sampled for sampled, _ in replies]
        # By the whole turn: the greatest of each sample would count the jitter of all ranks.
        slowest = max(turns, key=lambda turn: sum(turn.wall_ns))
        phases = [turn.phases_ns for turn in turns if turn.phases_ns]
        return Samples(
            [max(1, time) for time in slowest.wall_ns],
            slowest.cpu_ns,
            phases_ns=split_steps(slowest.wall_ns, phases) if phases else {},
            throttling=self._throttling(),
        )

    def survey(self, call_s: float, timeout_s: float) -> None:
        return None


@dataclass(frozen=True, slots=True)
class SumWorkload:
    elements: int
    dtype: str
    setup: Setup
    layout: Layout

    def work(self) -> Work:
        size = self.gpu_bytes()
        return Work(payload_bytes=size, moved_bytes=size, rate="bytes")

    def roofline(self, cpus: Sequence[int], again: bool = False) -> None:
        return None

    def footprint_bytes(self) -> int:
        # The tensor, the engine's buffers, and the sum that it is checked against.
        return 4 * self.gpu_bytes() * self.layout.most_on_a_host

    def reference_bytes(self) -> int:
        return 0

    def gpu_bytes(self) -> int:
        return self.elements * ITEM_BYTES[self.dtype]

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        return world_seat(contestant, self.setup, replicate, self.layout)

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "SumTeam":
        return SumTeam(self, pool, seats[0], seed)


class SumTeam(RankTeam):
    def __init__(self, workload: SumWorkload, pool: WorkerPool, seat: Seat, seed: int) -> None:
        super().__init__(pool, seat, seed)
        self._workload = workload

    def prepare(self, timeout_s: float) -> None:
        request = protocol.Reduce(self._slot, self._workload.elements, self._workload.dtype)
        self._world.ask(request, timeout_s)

    def verify(self, trial: int, timeout_s: float) -> Verified:
        replies = self._world.ask_all(protocol.Move(self._slot, self._seed, trial), timeout_s)
        self._read_back(called := self._slowest_call(replies), self._workload.dtype, None)
        return Verified(called.elapsed_ns, 0.0, called.peak_resident_bytes)
