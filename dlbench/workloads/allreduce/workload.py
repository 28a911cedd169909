"""An all-reduce as the engine's workload: every rank checks every element of the sum."""

from dataclasses import dataclass

from dlbench.engine.cluster.executor import RankExecutor, rank_workers
from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import Layout, WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Kind, Sampling, Verified, Workload
from dlbench.results.records import Work
from dlbench.specs.settings import ITEM_BYTES, WorkerSetup
from dlbench.worker.operations.allreduce import AllReduceOperation, LoadAllReduce, VerifySum


@dataclass(frozen=True)
class AllReduceWorkload(Workload):
    kind = Kind("allreduce", once_in_a_job=True)
    sampling = Sampling(times_each_call=True)

    elements: int
    dtype: str
    setup: WorkerSetup
    layout: Layout

    def work(self) -> Work:
        size = self.gpu_bytes()
        return Work(payload_bytes=size, moved_bytes=size, rate="bytes")

    def footprint_bytes(self) -> int:
        # The tensor, the engine's buffers, and the sum that it is checked against.
        return 4 * self.gpu_bytes() * self.layout.most_on_a_host

    def gpu_bytes(self) -> int:
        return self.elements * ITEM_BYTES[self.dtype]

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        return rank_workers(contestant, self.setup, replicate, self.layout)

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return AllReduceExecutor(self, pool, keys, seed)


class AllReduceExecutor(RankExecutor[AllReduceWorkload, AllReduceOperation]):
    def prepare(self, timeout_s: float) -> None:
        self._load(LoadAllReduce(self._workload.elements, self._workload.dtype), timeout_s)

    def verify(self, number: int, timeout_s: float) -> Verified:
        replies = self._ask_all(VerifySum(self._seed, number), timeout_s)
        for rank, (_, wrong) in enumerate(replies):
            if wrong:
                fault = f"{self._world.name(rank)}: {wrong:,} elements of the sum are wrong"
                raise Failure("wrong-result", fault)
        called = self._slowest_call([reply.called for reply in replies])
        self._require_as_asked(called, self._workload.dtype, None)
        return Verified(called.elapsed_ns, 0.0, called.peak_resident_bytes)
