"""A model trained by several ranks, each on its own share of the batch."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlbench.engine.cluster.executor import RankExecutor, rank_workers
from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import Layout, WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor
from dlbench.reference.model_check import ModelCheck
from dlbench.results.records import Work
from dlbench.specs.settings import ITEM_BYTES
from dlbench.worker.operations.model import ModelCalled, ModelOperation, Train
from dlbench.worker.trainer import Trained
from dlbench.workloads.model.workload import ModelExecutor, ModelWorkload


@dataclass(frozen=True, kw_only=True)
class DataParallelWorkload(ModelWorkload):
    layout: Layout

    def work(self) -> Work:
        one_rank, ranks = super().work(), self.layout.ranks
        flops, samples = (one_rank.flops or 0) * ranks, self.task.batch_size * ranks
        return Work(
            flops=flops if 0 < flops < 2**63 else None,
            samples=samples,
            gradient_bytes=self.network.parameters() * ITEM_BYTES[self.task.storage],
        )

    def has_device_time(self) -> bool:
        """A rank's kernels would include its wait for the others."""
        return False

    def roofline(self, cpus: Sequence[int], again: bool = False) -> None:
        return None

    def footprint_bytes(self) -> int:
        buffers = 2 * (self.work().gradient_bytes or 0) * (self.layout.ranks > 1)
        return (super().footprint_bytes() + buffers) * self.layout.most_on_a_host

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        self._require_support()
        return rank_workers(contestant, self.setup, replicate, self.layout)

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return DataParallelExecutor(self, pool, keys, seed)


class DataParallelExecutor(RankExecutor[ModelWorkload, ModelOperation], ModelExecutor):
    def _shares(self) -> int:
        # BatchNorm sees only its own rank's samples, so such ranks are not one larger batch.
        return 1 if self._workload.network.has("batchnorm") else len(self._world.places)

    def _perform(self, check: ModelCheck, timeout_s: float) -> ModelCalled:
        picks, count, ranks = check.picks, len(check.x), len(self._world.places)
        if self._shares() < ranks:
            unlike = [np.where(picks == n % count, (n + 1) % count, picks) for n in range(ranks)]
            first = self._in_step(check, unlike, timeout_s)
            last = self._in_step(check, [picks] * ranks, timeout_s)
            called = last.called._replace(elapsed_ns=first.called.elapsed_ns)
            return last._replace(called=called, stayed_finite=first.stayed_finite)
        return self._in_step(check, np.split(picks, ranks), timeout_s)

    def _in_step(self, check: ModelCheck, picks: list[np.ndarray], timeout_s: float) -> ModelCalled:
        """Checks all ranks as one, and raises Failure unless they end with the same weights."""
        replies = self._world.ask_each(list(map(check.request, picks)), timeout_s, self._slot)
        for rank, reply in enumerate(replies):
            if key := check.first_apart(replies[0].outputs, reply.outputs):
                fault = f"{self._world.name(rank)} holds another {key} than rank 0 after a step"
                raise Failure("wrong-result", fault)
        called = self._slowest_call([reply.called for reply in replies])
        loss = np.mean([reply.outputs["loss"] for reply in replies], 0)
        return replies[0]._replace(called=called, outputs={**replies[0].outputs, "loss": loss})

    def _trained(self, steps: int, timeout_s: float) -> Trained:
        turns = self._ask_all(Train(steps), timeout_s)
        losses = map(statistics.fmean, zip(*(turn.losses for turn in turns), strict=True))
        slowest = max(turns, key=lambda turn: sum(turn.step_ns) + sum(turn.input_ns))
        return slowest._replace(losses=list(losses))
