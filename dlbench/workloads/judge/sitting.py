"""Measures a group of `judge`: studies its reference first, and cleans up after it."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence

from dlbench.engine.failure import Failure
from dlbench.engine.plan import Observer, PlannedGroup
from dlbench.engine.schedule.group import GroupRun
from dlbench.engine.schedule.sizing import size_to_detect
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Refused, Workload
from dlbench.results.records import Group
from dlbench.specs.judging import Problem
from dlbench.specs.tensors import volume
from dlbench.system import disk
from dlbench.system.limits import most_threads
from dlbench.workloads.judge.file_oracle import FileOracle
from dlbench.workloads.judge.kernel_oracle import KernelOracle
from dlbench.workloads.judge.workload import JudgeWorkload, Sitting

_TIMEOUT_S = 3600.0
_CHECKING_BYTES = 24, 64  # For each element of the inputs, and of the outputs.


class Sittings:
    """Of one plan. Its groups share their builds."""

    def __init__(self, seed: int, max_error: float) -> None:
        self._seed, self._max_error = seed, max_error
        self._folder = ""

    def measure(self, planned: PlannedGroup, pool: WorkerPool, observer: Observer) -> Group:
        if not os.path.isdir(self._folder):  # It goes with its pool.
            self._folder = pool.scratch.new_folder()
        try:
            with observer.preparing("the reference"):
                workloads = self._workloads(planned, pool, self._folder)
            pairs = zip(planned.rows, workloads, strict=True)
            rows = [dataclasses.replace(row, workload=workload) for row, workload in pairs]
            ready = dataclasses.replace(planned, rows=rows)
            sized = size_to_detect(ready, pool, observer) if ready.limits.detect else ready
            return GroupRun(sized, pool, observer).measure()
        finally:
            pool.ensure_started([], [], 0)  # It ends the workers that ran users' code.

    def _workloads(
        self, planned: PlannedGroup, pool: WorkerPool, folder: str
    ) -> Sequence[Workload]:
        workloads = [row.workload for row in planned.rows]
        if refusal := workloads[0].refusal(planned.rows[0].contestant):
            return [Refused(own.kind, refusal.reason, status=refusal.status) for own in workloads]
        try:
            sitting = self._sitting(planned, pool, folder)
        except Failure as failure:
            first = unjudged = Refused(JudgeWorkload.kind, failure.reason, status=failure.status)
            if not failure.reason.startswith(disk.FULL):
                unjudged = Refused(JudgeWorkload.kind, "the reference failed, so it was not judged")
            return [first, *[unjudged] * (len(workloads) - 1)]
        return [
            dataclasses.replace(own, sitting=sitting) if isinstance(own, JudgeWorkload) else own
            for own in workloads
        ]

    def _sitting(self, planned: PlannedGroup, pool: WorkerPool, folder: str) -> Sitting:
        workload, who = planned.rows[0].workload, planned.rows[0].contestant
        assert isinstance(workload, JudgeWorkload)
        has_deadline = planned.limits.timeout_s is not None
        if not isinstance(workload.target, Problem):
            kernel = KernelOracle(workload.target, who.framework, self._max_error)
            return Sitting(kernel, None, self._seed, folder, has_deadline)
        digest = hashlib.sha256(f"weights {self._seed}".encode()).digest()
        problem = workload.target._replace(
            seed=int.from_bytes(digest[:4]), weights_path=os.path.join(folder, "weights.pt")
        )
        key = WorkerKey(who, workload.setup, 0, owner=f"the oracle of {planned.id}")
        oracle = FileOracle(problem, pool, key, self._max_error)
        able = [row for row in planned.rows if not row.workload.refusal(row.contestant)]
        firsts = [own for row in able for own in row.workload.workers(row.contestant, 0)]
        pool.ensure_started([key], firsts[: most_threads() - 1], 0)  # On the cores that would idle.
        oracle.connect(timeout_s := planned.limits.timeout_s or _TIMEOUT_S)
        oracle.study(timeout_s)
        elements = sum(volume(slot.shape) for slot in oracle.slots), oracle.output_elements
        checking = sum(each * count for each, count in zip(_CHECKING_BYTES, elements, strict=True))
        return Sitting(oracle, problem, self._seed, folder, has_deadline, checking, oracle.weights)
