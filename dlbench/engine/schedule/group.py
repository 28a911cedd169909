"""Measures one group: replicate after replicate, each in interleaved rounds."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from dlbench.engine.failure import Failure
from dlbench.engine.plan import Observer, PlannedGroup
from dlbench.engine.schedule import pilot, scouting
from dlbench.engine.schedule.admission import Admission
from dlbench.engine.schedule.device import ROUNDS_BESIDE_WALL_TIME
from dlbench.engine.schedule.order import balanced_orders
from dlbench.engine.schedule.replication import plan_replication
from dlbench.engine.schedule.revision_checks import agreement
from dlbench.engine.schedule.row import RowRun
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.results.records import Group, Measured, RevisionFacts
from dlbench.worker.device_time import METHODS

_QUIET_TURNS = 3  # In each replicate: enough for `dlbench compare`.
_GATED_SCOUTING_S = 5.0  # Whatever the budget, since a gate's pass is taken on trust.
_LEAST_GATED_ROUNDS = 3  # Even of long calls, so that every third call is met.

R = TypeVar("R", bound=RowRun)


class _SharedWorkerLost(Exception):
    """A failed row took down a worker that other rows were using."""


class GroupRun:
    """Only one replicate of each row holds its tensors at a time."""

    def __init__(self, planned: PlannedGroup, pool: WorkerPool, observer: Observer) -> None:
        self._planned, self._pool, self._observer = planned, pool, observer
        self._limits = limits = planned.limits
        self._rows = [RowRun(row, limits) for row in planned.rows]
        self._replication = plan_replication(planned)
        self._replicates = self._replication.usual
        self._admission = Admission(pool)
        self._rounds = 0
        self._forked = False
        self._patience_s = limits.quiet_wait_s
        self._random = random.Random(f"{limits.seed}/{planned.id}")
        self._began = self._own_s = 0.0

    def measure(self) -> Group:
        [group] = measure_in_turn([self])
        return group

    def replicates(self) -> Iterator[None]:
        """Measures the next one each time that it is advanced."""
        self._began = time.monotonic() - self._pool.starting_s
        smallest_first = sorted(self._rows, key=lambda row: row.planned.workload.footprint_bytes())
        self._each(smallest_first, lambda row: self._admission.admit(row.planned))
        replicate = 0
        while replicate < self._replicates and self._live():
            spent_s = [row.spent_s for row in self._rows]
            try:
                self._run_replicate(replicate)
                replicate += 1
            except _SharedWorkerLost:
                for row, before_s in zip(self._rows, spent_s, strict=True):
                    del row.replicates[replicate:]
                    row.spent_s = before_s  # Another row's failure is not on this one's clock.
            for row in self._rows:
                row.release()
            self._own_s = self._elapsed_s()
            yield
            self._began = time.monotonic() - self._pool.starting_s - self._own_s

    def record(self) -> Group:
        rows, origins = list(map(self._result, self._rows)), self._replication.origins or 0
        group = self._planned.record(rows, self._own_s, self._forked)
        reloads, forks = self._replication.reloads, self._replication.forks
        return replace(group, origins=origins, reloaded=reloads, trimmed=forks)

    def _result(self, row: RowRun) -> Measured:
        revision = row.planned.contestant.revision
        if revision is None or row.imported is None or row.failure:
            return row.result()
        baseline = self._rows[row.planned.entry.baseline]
        compared = baseline is not row and baseline.failure is None
        agrees, detail = agreement(row.returned, baseline.returned if compared else [])
        first = baseline.planned.contestant.revision or revision
        facts = RevisionFacts(
            packages=row.imported.packages,
            helpers=row.imported.helpers,
            unbuilt=self._pool.checkouts.unbuilt_changes(first, revision),
            agrees=agrees,
            detail=detail,
        )
        return replace(row.result(), revision=facts)

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began - self._pool.starting_s

    def _live(self) -> list[RowRun]:
        return [row for row in self._rows if row.failure is None]

    def _each(self, rows: Iterable[R], step: Callable[[R], None]) -> None:
        for row in rows:
            if row.failure is not None:
                continue
            try:
                step(row)
            except Failure as failure:
                row.fail(failure)
                if any(other.lost_its_worker for other in self._live()):
                    raise _SharedWorkerLost from None

    def _keys(self, replicates: Iterable[int]) -> list[WorkerKey]:
        return [
            key
            for replicate in replicates
            for row in self._live()
            for key in self._replication.keys(row.planned, replicate)
        ]

    def _run_replicate(self, replicate: int) -> None:
        budget_s = self._limits.budget_s / self._replicates

        def begin(row: RowRun) -> None:
            # For each row anew, since a failed one may have ended a worker that this one shares.
            waiting = [other for other in self._live() if not other.has_executor]
            self._pool.ensure_started(
                needed=self._keys([replicate]),
                later=self._keys(range(replicate + 1, self._replicates)),
                spare_bytes=sum(other.planned.workload.footprint_bytes() for other in waiting),
                timeout_s=self._limits.timeout_s,
            )
            with self._observer.preparing(row.planned.entry.name):
                row.begin(self._pool, self._replication.keys(row.planned, replicate), budget_s)

        if self._limits.start == "fork":
            self._forked |= any(map(self._pool.fork_servers.forks, self._keys([replicate])))
        for ordinal, needed_bytes in self._admission.gpu_bytes.items():
            self._pool.make_room_on(self._pool.gpu(ordinal), needed_bytes)
        # Shuffled, so that no row always gets the first pick of memory.
        self._each(self._random.sample(self._rows, len(self._rows)), begin)
        if not self._rounds:
            self._each(
                self._rows, lambda row: row.confirm_pilot(budget_s * row.planned.budget_share)
            )
        if self._live():
            self._sample(replicate)

    def _sample(self, replicate: int) -> None:
        rows = self._live()
        if not self._rounds:
            self._fix_schedule(rows)
        self._each(rows, lambda row: row.lead_in(self._rounds, replicate, self._replicates))
        orders = balanced_orders(len(rows), self._random)
        self._steady_the_clock(rows, orders)
        for number in range(self._rounds):
            self._wait_for_quiet()
            turns = (rows[position] for position in next(orders))
            draw = self._random.random()
            self._each(turns, lambda row: row.take_turn(self._elapsed_s(), draw))  # noqa: B023
            self._observer.progressed((replicate + (number + 1) / self._rounds) / self._replicates)
        self._each(rows, RowRun.read_gpu_use)
        if on_gpu := [row for row in self._live() if row.has_device_time]:
            self._sample_device(on_gpu)
        self._each(rows, RowRun.finish)

    def _steady_the_clock(self, rows: list[RowRun], orders: Iterator[list[int]]) -> None:
        """Under the very load that will be timed, since a GPU's clock follows its power."""
        on_gpu = [row for row in rows if row.planned.entry.parameters.get("device", "cpu") != "cpu"]

        def run_round() -> list[int]:
            clocks: list[int | None] = []
            turns = (rows[position] for position in next(orders))
            self._each(turns, lambda row: clocks.append(row.rehearse_turn()))
            return list(filter(None, clocks))

        # Longer calls have warmed it already.
        if any((row.pilot_s or 0.0) < 2 * pilot.CLOCK_WINDOW_S for row in on_gpu):
            is_steady = pilot.steady_the_clock(run_round, time.monotonic)
            for row in on_gpu:
                row.clock_was_unsteady |= not is_steady

    def _sample_device(self, rows: list[RowRun]) -> None:
        """In rounds of their own, after the wall times, which CUPTI would lengthen."""
        self._each(rows, RowRun.begin_device_time)
        names = {row.device_method.name for row in rows if row.failure is None}
        method = next((name for name in METHODS if name in names), "")
        self._each(rows, lambda row: row.require_device_time(method))
        orders, rounds = balanced_orders(len(rows), self._random), self._rounds
        for _ in range(rounds if self._limits.metric == "device" else ROUNDS_BESIDE_WALL_TIME):
            self._each((rows[position] for position in next(orders)), RowRun.take_device_turn)
        self._each(rows, RowRun.end_device_time)
        self._each(rows, lambda row: row.require_device_time(method))

    def _wait_for_quiet(self) -> None:
        quiet_waiter = self._pool.quiet_waiter
        for row in self._live() if self._patience_s > 0 else []:
            if row.cpus_in_use and row.quiet_turns(quiet_waiter.is_quiet) < _QUIET_TURNS:
                self._patience_s -= quiet_waiter.wait(row.cpus_in_use, self._patience_s)
                return

    def _fix_schedule(self, rows: list[RowRun]) -> None:
        """Once, from the pilot. No result can lengthen or shorten the run after this."""
        times_s, budget_s = [row.pilot_s or 0.0 for row in rows], self._limits.budget_s
        beginning_s = max(row.spent_s for row in rows)
        self._replicates = max(
            self._replicates, self._replication.affordable(budget_s, max(times_s), beginning_s)
        )
        if max(times_s) > budget_s and self._limits.replicates is None:
            self._replicates = pilot.LEAST_REPLICATES
        parts = [row.planned.budget_share for row in rows]
        alike = len({row.planned.contestant.framework for row in rows}) == 1
        alike = alike and not any(row.planned.entry.layers for row in rows)
        # Several threads take long to get back up to speed, as do built-in workloads' tensors.
        on_one = self._replication.forks and all(len(row.cpus_in_use) == 1 for row in rows)
        short = rows[0].planned.contestant.revision is not None or (alike and on_one)
        schedule = pilot.schedule(
            times_s, budget_s / self._replicates, parts, alike or short, short
        )
        shares = [
            pilot.Share(1, share.calls * share.blocks)
            if row.planned.workload.kind.times_each_call
            else share
            for row, share in zip(rows, schedule.shares, strict=True)
        ]
        rounds = max(schedule.rounds, _LEAST_GATED_ROUNDS if self._is_gated() else 0)
        schedule = self._with_room_for_slow_calls(rows, pilot.Schedule(rounds, shares))
        self._rounds = schedule.rounds
        for row, share in zip(rows, schedule.shares, strict=True):
            row.share = share
        calls = self._replicates * self._rounds
        if max(times_s) * calls > max(1.5 * budget_s, 1.0):
            # Each replicate also makes two verified calls.
            total_s = sum(
                max(budget_s * part, time_s * (calls + 2 * self._replicates))
                for time_s, part in zip(times_s, parts, strict=True)
            )
            self._observer.note(
                f"{self._planned.id}: a call takes up to {max(times_s):.3g} s, too long for the "
                f"budget; taking the minimum of {calls} samples, in about {total_s:.0f} s"
            )

    def _is_gated(self) -> bool:
        return self._limits.gate is not None or bool(self._planned.rows[0].contestant.revision)

    def _with_room_for_slow_calls(
        self, rows: list[RowRun], schedule: pilot.Schedule
    ) -> pilot.Schedule:
        limits = self._limits
        allowance_s = max(scouting.BUDGETS * limits.budget_s, _GATED_SCOUTING_S * self._is_gated())
        allowance_s = min(allowance_s, (limits.timeout_s or math.inf) / 10)
        replicate_s = limits.budget_s / self._replicates
        self._each(rows, lambda row: row.scout(replicate_s, allowance_s))
        # Many replicates give way to long ones, unless their number was asked for.
        fewest = limits.replicates or scouting.fewer_replicates(self._replicates, math.inf)
        most_s = min(scouting.MOST_ALLOWANCES * allowance_s, (limits.timeout_s or math.inf) / 3)
        found = [row.slow_calls for row in rows]
        schedule, factor = scouting.make_room(schedule, found, most_s / fewest / replicate_s)
        if not limits.replicates:
            self._replicates = scouting.fewer_replicates(self._replicates, factor)
        if factor * replicate_s * self._replicates > max(1.5 * limits.budget_s, 1.0):
            rarest = max(rows, key=lambda row: row.slow_calls.period)
            self._observer.note(
                f"{self._planned.id}: about one call in {rarest.slow_calls.period:,} of "
                f"{rarest.planned.entry.name} is slow; sampling for about "
                f"{factor * replicate_s * self._replicates:.0f} s a row, to count those"
            )
        return schedule


def measure_in_turn(runs: Sequence[GroupRun]) -> list[Group]:
    """A replicate of each, and then the next of each.

    A shared host stays in one state for seconds, and that state can move a ratio. Replicates that
    lie further apart meet more of its states, so that their scatter shows it.
    """
    for _ in itertools.zip_longest(*(run.replicates() for run in runs)):
        pass
    return [run.record() for run in runs]
