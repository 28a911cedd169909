"""A model trained by several ranks, each on its own share of the batch."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlbench.engine.cluster.layout import Layout
from dlbench.engine.cluster.world import Reply
from dlbench.engine.contestants import Contestant
from dlbench.engine.model_team import ModelTeam, ModelWorkload
from dlbench.engine.pool import WorkerPool
from dlbench.engine.rank_team import RankTeam, world_seat
from dlbench.engine.team import Failure, Seat
from dlbench.reference.exercise import Exercise
from dlbench.results.records import Work
from dlbench.specs.settings import ITEM_BYTES
from dlbench.worker import protocol


@dataclass(frozen=True, kw_only=True)
class ParallelWorkload(ModelWorkload):
    layout: Layout

    def work(self) -> Work:
        own, ranks = super().work(), self.layout.ranks
        flops, samples = (own.flops or 0) * ranks, self.task.batch_size * ranks
        return Work(
            flops=flops if 0 < flops < 2**63 else None,
            samples=samples,
            gradient_bytes=self.network.parameters() * ITEM_BYTES[self.task.storage],
        )

    def roofline(self, cpus: Sequence[int], again: bool = False) -> None:
        return None

    def footprint_bytes(self) -> int:
        buffers = 2 * (self.work().gradient_bytes or 0) * (self.layout.ranks > 1)
        return (super().footprint_bytes() + buffers) * self.layout.most_on_a_host

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        self._require_support()
        return world_seat(contestant, self.setup, replicate, self.layout)

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "ParallelTeam":
        return ParallelTeam(self, pool, seats[0], seed)


class ParallelTeam(RankTeam, ModelTeam):
    def __init__(self, workload: ParallelWorkload, pool: WorkerPool, seat: Seat, seed: int) -> None:
        RankTeam.__init__(self, pool, seat, seed)
        self._workload, self._ranks = workload, workload.layout.ranks
        # BatchNorm sees only its own rank's samples, so such ranks are not one larger batch.
        self._shares = 1 if workload.network.has("batchnorm") else self._ranks

    def _perform(self, exercise: Exercise, timeout_s: float) -> Reply:
        picks, count = exercise.picks, len(exercise.x)
        if self._shares < self._ranks:
            unlike = [
                np.where(picks == n % count, (n + 1) % count, picks) for n in range(self._ranks)
            ]
            first = self._in_step(exercise, unlike, timeout_s)[0][0]
            replies = self._in_step(exercise, [picks] * self._ranks, timeout_s)
            called = self._slowest_call(replies)._replace(
                elapsed_ns=first.elapsed_ns, finite=first.finite
            )
        else:
            replies = self._in_step(exercise, np.split(picks, self._ranks), timeout_s)
            called = self._slowest_call(replies)
        loss = np.mean([arrays["loss"] for _, arrays in replies], 0)
        return called, {**replies[0][1], "loss": loss}

    def _in_step(
        self, exercise: Exercise, picks: list[np.ndarray], timeout_s: float
    ) -> list[Reply]:
        """Raises Failure unless all ranks end with the same weights."""
        request = protocol.Exercise(self._slot, list(exercise.draw), exercise.lr, exercise.steps)
        given = [(request, {"x": exercise.x, "y": exercise.y, "picks": own}) for own in picks]
        replies = self._world.ask_each(given, timeout_s)
        for rank, (_, arrays) in enumerate(replies):
            if key := exercise.first_apart(replies[0][1], arrays):
                fault = f"{self._world.name(rank)} holds another {key} than rank 0 after a step"
                raise Failure("wrong-result", fault)
        return replies

    def _trained(self, steps: int, timeout_s: float) -> protocol.Trained:
        replies = self._world.ask_all(protocol.Train(self._slot, steps), timeout_s)
        turns: list[protocol.Trained] = [trained for trained, _ in replies]
        losses = map(statistics.fmean, zip(*(turn.losses for turn in turns), strict=True))
        slowest = max(turns, key=lambda turn: sum(turn.step_ns) + sum(turn.input_ns))
        return slowest._replace(losses=list(losses))
