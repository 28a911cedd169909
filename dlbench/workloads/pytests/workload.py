"""One pytest test as the engine's workload. As under pytest, a process runs test after test."""

import contextlib
import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import RELEASE_TIMEOUT_S, WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import Reply, Request
from dlbench.engine.workload import Executor, Kind, Sampling, Verified, Workload
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.operation import Operation
from dlbench.worker.operations.pytest_session import OpenSession, StartTest
from dlbench.worker.pytests.messages import EndTest


@dataclass(frozen=True)
class PytestWorkload(Workload):
    kind = Kind("pytest", takes_revisions=True)
    sampling = Sampling(has_slow_calls=True)

    session: OpenSession
    node: str
    setup: WorkerSetup

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        [key] = one_worker(contestant, self.setup, replicate)
        return [dataclasses.replace(key, session=self.session)]

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return PytestExecutor(self, pool, keys, seed)


class PytestExecutor(WorkerExecutor[PytestWorkload, Operation]):
    _is_in_test = False

    def _ask(self, request: Request[Operation, Reply], timeout_s: float) -> Reply:
        self._is_in_test = False  # As it stays if the test fails.
        reply = self._process.ask(request, timeout_s)
        self._is_in_test = True
        return reply

    def prepare(self, timeout_s: float) -> None:
        self._require_setup(vendor_kernels_named=False)
        self.runtime = replace(self.runtime, vendor_kernels=None)

    def verify(self, number: int, timeout_s: float) -> Verified:
        """The check is the rest of the test, which runs once the sampling is over."""
        self._is_in_test = False
        if number == 0:
            start = StartTest(self._workload.node, self._wants_result)
            first = self._process.ask(start, timeout_s)
            self._is_in_test = True
            return Verified(first.elapsed_ns, 0.0, setup_ns=first.setup_ns)
        passed = self._process.ask(EndTest(), timeout_s)
        error = 0.0 if passed.asserted else None
        return Verified(0, error, passed.peak_resident_bytes, returned=passed.returned)

    def close(self) -> None:
        with contextlib.suppress(Failure):
            if self._is_in_test:
                self._process.ask(EndTest(), RELEASE_TIMEOUT_S)
