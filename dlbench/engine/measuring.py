"""Measures groups in a pool's workers: prepares their workloads, and runs the scheduler on them."""

import dataclasses
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from dlbench.engine.admission import Admission
from dlbench.engine.failure import Failure
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.preparation import Preparation
from dlbench.engine.replication import plan_replication
from dlbench.engine.schedule.group import GroupRun, measure_in_turn
from dlbench.engine.schedule.policy import Executors
from dlbench.engine.sizing import size_to_detect
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Refused
from dlbench.errors import DiskFull
from dlbench.results.records import Group


class _InWorkers(Executors):
    def __init__(self, planned: PlannedGroup, pool: WorkerPool) -> None:
        self._planned, self._pool, self._admission = planned, pool, Admission(pool)
        self.replication, self._forked = plan_replication(planned), False
        self.quiet_waiter, self.cpus = pool.quiet_waiter, pool.cpus

    @property
    def starting_s(self) -> float:
        return self._pool.starting_s

    def admit(self, row: PlannedRow) -> None:
        self._admission.admit(row)

    def make_room(self) -> None:
        for ordinal, needed_bytes in self._admission.gpu_bytes.items():
            self._pool.make_room_on(self._pool.gpu(ordinal), needed_bytes)

    def _keys(self, rows: Sequence[PlannedRow], numbers: Iterable[int]) -> list[WorkerKey]:
        return [key for n in numbers for row in rows for key in self.replication.keys(row, n)]

    def start(
        self,
        row: PlannedRow,
        replicates: range,
        live: Sequence[PlannedRow],
        waiting: Sequence[PlannedRow],
    ) -> Executor:
        limits, needed = self._planned.limits, self._keys(live, replicates[:1])
        self._forked |= limits.start == "fork" and any(map(self._pool.fork_servers.forks, needed))
        # For each row anew, since a failed one may have ended a worker that this one shares.
        spare_bytes = sum(other.workload.footprint_bytes() for other in waiting)
        later = self._keys(live, replicates[1:])
        self._pool.ensure_started(needed, later, spare_bytes, limits.timeout_s)
        return row.workload.executor(self._pool, self._keys([row], replicates[:1]), limits.seed)

    def completed(self, group: Group) -> Group:
        """Adds what only the workers' side knows: their processes, and their revisions' builds."""
        rows, revisions = list(group.rows), [row.contestant.revision for row in self._planned.rows]
        for place, (row, revision) in enumerate(zip(rows, revisions, strict=True)):
            if row.revision and revision and (baseline := revisions[row.entry.baseline]):
                unbuilt = self._pool.checkouts.unbuilt_changes(baseline, revision)
                rows[place] = replace(row, revision=replace(row.revision, unbuilt=unbuilt))
        how = self.replication
        group = replace(group, origins=how.origins or 0, reloaded=how.reloads, trimmed=how.forks)
        return replace(group, rows=rows, forked=self._forked)


class Measurer:
    def __init__(self, pool: WorkerPool, observer: Observer | None = None) -> None:
        self._pool, self._observer = pool, observer or Observer()
        self._preparation = Preparation(pool, self._observer)

    def measure(self, *batch: PlannedGroup) -> list[Group]:
        """Measures groups whose replicates take turns."""
        if runner := batch[0].runner:
            return [runner(batch[0], self._pool, self._observer)]
        groups = list(map(self._prepared, batch))
        if groups[0].limits.detect:
            groups = [size_to_detect(groups[0], lambda g: self._sample([g])[0], self._observer)]
        return [
            replace(
                group, rows=[row.workload.deliver(group, n) for n, row in enumerate(planned.rows)]
            )
            for planned, group in zip(groups, self._sample(groups), strict=True)
        ]

    def _prepared(self, group: PlannedGroup) -> PlannedGroup:
        def prepared(row: PlannedRow) -> PlannedRow:
            try:
                workload = row.workload.prepare(row.contestant, self._preparation)
            except Failure as failure:
                workload = Refused(row.workload.kind, failure.reason, status=failure.status)
            except DiskFull as error:
                workload = Refused(row.workload.kind, str(error))
            return dataclasses.replace(row, workload=workload)

        contestants = [row.contestant for row in group.rows]
        how = plan_replication(group)
        able = [row for row in group.rows if not row.workload.refusal(row.contestant)]
        keys = [
            key for number in range(how.imports) for row in able for key in how.keys(row, number)
        ]
        self._preparation.begin(group.id, contestants, keys, group.limits.timeout_s)
        rows = list(map(prepared, group.rows))
        self._preparation.end()
        return dataclasses.replace(group, rows=rows)

    def _sample(self, groups: Sequence[PlannedGroup]) -> list[Group]:
        sides = [_InWorkers(group, self._pool) for group in groups]
        runs = [
            GroupRun(group, side.replication.policy, side, self._observer)
            for group, side in zip(groups, sides, strict=True)
        ]
        return list(map(_InWorkers.completed, sides, measure_in_turn(runs)))
