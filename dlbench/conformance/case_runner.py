"""Puts single cases through one framework's real worker."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import pytest

from dlbench.conformance.support import lacks, lacks_model, may_lack
from dlbench.engine import contestants
from dlbench.engine.failure import Failure
from dlbench.engine.workers.pool import WorkerPool
from dlbench.frameworks import plugins
from dlbench.frameworks.catalogue import find_framework
from dlbench.frameworks.model import Task
from dlbench.results.records import Runtime
from dlbench.specs.network import Network
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.workloads.kernel.health import check_health
from dlbench.workloads.kernel.workload import KernelWorkload
from dlbench.workloads.model.workload import ModelWorkload

TIMEOUT_S = 600
Workload = KernelWorkload | ModelWorkload


class CaseRunner:
    def __init__(self, name: str, pool: WorkerPool) -> None:
        self.name, self._pool = name, pool
        [self._contestant] = contestants.resolve(
            contestants.parse_contestants([name]), lenient=True
        )
        if reason := self._contestant.missing:
            is_needed = os.environ.get("CI") and not find_framework(name).own_install
            (pytest.fail if is_needed else pytest.skip)(reason)
        self.is_plugin = name in plugins.installed().folders

    def verify(
        self, kernel: str, spec: Any, job: KernelJob, setup: WorkerSetup | None = None
    ) -> Runtime | None:
        """The worker's read-back, after both trials; None where the framework lacks the case."""
        workload = KernelWorkload(kernel, spec, job, setup or WorkerSetup())
        lacking = lacks(self.name, kernel, spec, job, workload.setup)
        return self._attempt(workload, lacking, may_lack(self.name, kernel, job))

    def verify_model(
        self, network: Network, task: Task, setup: WorkerSetup | None = None
    ) -> Runtime | None:
        workload = ModelWorkload(network, task, setup or WorkerSetup())
        return self._attempt(workload, lacks_model(self.name, network, task, workload.setup))

    @contextlib.contextmanager
    def executor(self, workload: Workload) -> Iterator[Any]:
        keys = workload.workers(self._contestant, 0)
        self._pool.ensure_started(keys, [], 0)
        with contextlib.closing(workload.executor(self._pool, keys, seed=0)) as executor:
            executor.prepare(TIMEOUT_S)
            yield executor

    def _attempt(self, workload: Workload, lacking: bool, may: bool = False) -> Runtime | None:
        try:
            runtime = self._run(workload)
        except Failure as failure:
            if failure.status == "unsupported" and (lacking or may or self.is_plugin):
                return None
            pytest.fail(f"{failure.status}: {failure.reason}", pytrace=False)
        assert self.is_plugin or not lacking, f"it ran, but is listed as lacking: {workload}"[:500]
        return runtime

    def why_unavailable(self, setup: WorkerSetup) -> str | None:
        [outcome] = check_health([self._contestant], setup)
        if isinstance(outcome, Failure) and outcome.status == "unavailable":
            return outcome.reason
        return None

    def _run(self, workload: Workload) -> Runtime:
        with self.executor(workload) as executor:
            assert executor.verify(0, TIMEOUT_S).error is not None
            assert len(executor.sample(2, 2, TIMEOUT_S).wall_ns) == 2
            executor.verify(1, TIMEOUT_S)
            runtime: Runtime = executor.runtime
            return runtime
