"""Measures one group: replicate after replicate, each in interleaved rounds."""

import itertools
import math
import operator
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from dlbench.engine.failure import Failure
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup
from dlbench.engine.schedule import pilot, scouting
from dlbench.engine.schedule.device import ROUNDS_BESIDE_WALL_TIME
from dlbench.engine.schedule.order import balanced_orders
from dlbench.engine.schedule.policy import Executors, GroupPolicy
from dlbench.engine.schedule.row import RowRun
from dlbench.results.records import Group
from dlbench.worker.device_time import METHODS

_QUIET_TURNS = 3  # In each replicate: enough for `dlbench compare`.
_GATED_SCOUTING_S = 5.0  # Whatever the budget, since a gate's pass is taken on trust.
_LEAST_GATED_ROUNDS = 3  # Even of long calls, so that every third call is met.


class _SharedWorkerLost(Exception):
    """A failed row took down a worker that other rows were using."""


class GroupRun:
    """The one sampling loop. Only one replicate of each row holds its tensors at a time."""

    def __init__(
        self, planned: PlannedGroup, policy: GroupPolicy, executors: Executors, observer: Observer
    ) -> None:
        self._planned, self._policy, self._limits = planned, policy, planned.limits
        self._executors, self._observer = executors, observer
        self._rows = [RowRun(row, planned.limits, executors.cpus) for row in planned.rows]
        self._replicates, self._rounds = policy.replicates, 0
        self._patience_s = planned.limits.quiet_wait_s
        self._random = random.Random(f"{planned.limits.seed}/{planned.id}")
        self._began = self._spent_s = 0.0

    def replicates(self) -> Iterator[None]:
        """Measures the next replicate each time that it is advanced."""
        self._began = time.monotonic() - self._executors.starting_s
        smallest_first = sorted(self._rows, key=lambda row: row.planned.workload.footprint_bytes())
        self._each(smallest_first, lambda row: self._executors.admit(row.planned))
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
            self._spent_s = self._elapsed_s()
            yield
            self._began = time.monotonic() - self._executors.starting_s - self._spent_s

    def record(self) -> Group:
        rows = [row.result(self._rows[row.planned.entry.baseline]) for row in self._rows]
        return self._planned.record(rows, self._spent_s)

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began - self._executors.starting_s

    def _live(self) -> list[RowRun]:
        return [row for row in self._rows if row.failure is None]

    def _each(self, rows: Iterable[RowRun], step: Callable[[RowRun], None]) -> None:
        for row in rows:
            if row.failure is not None:
                continue
            try:
                step(row)
            except Failure as failure:
                row.fail(failure)
                if any(other.lost_its_worker for other in self._live()):
                    raise _SharedWorkerLost from None

    def _run_replicate(self, replicate: int) -> None:
        budget_s, left = (
            self._limits.budget_s / self._replicates,
            range(replicate, self._replicates),
        )

        def begin(row: RowRun) -> None:
            live = [other.planned for other in self._live()]
            waiting = [other.planned for other in self._live() if not other.has_executor]
            executor = self._executors.start(row.planned, left, live, waiting)
            with self._observer.preparing(row.planned.entry.name):
                row.begin(executor, budget_s)

        self._executors.make_room()
        # Shuffled, so that no row always gets the first pick of memory.
        self._each(self._random.sample(self._rows, len(self._rows)), begin)
        if not self._rounds:
            self._each(self._rows, lambda r: r.confirm_pilot(budget_s * r.planned.budget_share))
        if self._live():
            self._sample(replicate)

    def _sample(self, replicate: int) -> None:
        rows = self._live()
        if not self._rounds and rows[0].sampling.stretches:
            self._fix_stretches(rows)
        elif not self._rounds:
            (self._fix_epochs if rows[0].sampling.epochs else self._fix_schedule)(rows)
        orders = balanced_orders(len(rows), self._random)
        self._each(rows, lambda row: row.lead_in(self._rounds, replicate, self._replicates))
        self._steady_the_clock(rows, orders)
        self._each(rows, RowRun.begin_epochs)
        for number in range(self._rounds):
            self._wait_for_quiet()
            turns, draw = (rows[position] for position in next(orders)), self._random.random()
            place = number, self._rounds, draw
            self._each(turns, lambda row: row.take_turn(self._elapsed_s(), *place))  # noqa: B023
            self._observer.progressed((replicate + (number + 1) / self._rounds) / self._replicates)
        self._each(rows, RowRun.read_gpu_use)
        if on_gpu := [row for row in self._live() if row.has_device_time]:
            self._sample_device(on_gpu)
        self._each(rows, RowRun.finish)

    def _steady_the_clock(self, rows: list[RowRun], orders: Iterator[list[int]]) -> None:
        """Warms a GPU under the very load that will be timed, since its clock follows its power."""
        on_gpu = [row for row in rows if row.planned.entry.parameters.get("device", "cpu") != "cpu"]

        def run_round() -> list[int]:
            clocks: list[int | None] = []
            turns = (rows[position] for position in next(orders))
            self._each(turns, lambda row: clocks.append(row.rehearse_turn()))
            return list(filter(None, clocks))

        # Longer calls have warmed it already.
        if any(row.pilot_s < 2 * pilot.CLOCK_WINDOW_S for row in on_gpu):
            is_steady = pilot.steady_the_clock(run_round, time.monotonic)
            for row in on_gpu:
                row.clock_was_unsteady |= not is_steady

    def _sample_device(self, rows: list[RowRun]) -> None:
        """Takes device times in rounds after the wall times, which CUPTI would lengthen."""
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
        for row in self._live() if self._patience_s > 0 else []:
            waiter = self._executors.quiet_waiter
            if row.cpus_in_use and row.quiet_turns(waiter.is_quiet) < _QUIET_TURNS:
                self._patience_s -= waiter.wait(row.cpus_in_use, self._patience_s)
                return

    def _fix_epochs(self, rows: list[RowRun]) -> None:
        steps, times_s = [row.sampling.steps for row in rows], [row.pilot_s for row in rows]
        epochs, epoch_s = rows[0].sampling.epochs, list(map(operator.mul, steps, times_s))
        self._rounds = epochs * pilot.turns_in_an_epoch(max(epoch_s), min(steps))
        total_s = sum(epoch_s) * epochs * self._replicates
        self._observer.note(f"{self._planned.id}: training takes about {total_s:.0f} s")

    def _fix_stretches(self, rows: list[RowRun]) -> None:
        self._each(rows, RowRun.probe_load)
        self._rounds, live = rows[0].sampling.stretches, self._live()
        total_s = sum(row.executor.stretch_s() for row in live) * self._rounds * self._replicates
        if total_s > max(1.5 * self._limits.budget_s * len(live), 1.0):
            self._observer.note(
                f"{self._planned.id}: enough requests take about {total_s:.0f} s, beyond the budget"
            )

    def _fix_schedule(self, rows: list[RowRun]) -> None:
        """Plans the turns from the pilot. No result can lengthen or shorten the run after this."""
        times_s, budget_s = [row.pilot_s for row in rows], self._limits.budget_s
        policy, beginning_s = self._policy, max(row.spent_s for row in rows)
        self._replicates = policy.affordable(budget_s, max(times_s), beginning_s)
        if max(times_s) > budget_s and self._limits.replicates is None:
            self._replicates = pilot.LEAST_REPLICATES
        parts = [row.planned.budget_share for row in rows]
        schedule = pilot.schedule(
            times_s, budget_s / self._replicates, parts, policy.equal_calls, policy.short_turns
        )
        shares = [
            pilot.Share(1, share.calls * share.blocks) if row.sampling.times_each_call else share
            for row, share in zip(rows, schedule.shares, strict=True)
        ]
        rounds = max(schedule.rounds, _LEAST_GATED_ROUNDS if policy.is_gated else 0)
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

    def _with_room_for_slow_calls(
        self, rows: list[RowRun], schedule: pilot.Schedule
    ) -> pilot.Schedule:
        limits, least_s = self._limits, _GATED_SCOUTING_S if self._policy.is_gated else 0.0
        allowance_s = max(scouting.BUDGETS * limits.budget_s, least_s)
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
