"""Trains a group's models side by side: the same batches in each, a few at a turn."""

import math
from collections.abc import Callable
from typing import TypeVar

from dlbench.engine.group_run import GroupRun, Observer
from dlbench.engine.model_team import Course, ModelTeam, ModelWorkload
from dlbench.engine.order import balanced_orders
from dlbench.engine.plan import Limits, PlannedGroup, PlannedRow
from dlbench.engine.pool import WorkerPool
from dlbench.engine.row_run import RowRun
from dlbench.engine.team import Failure
from dlbench.results.records import Epoch, Replicate
from dlbench.results.training import summarise_training

T = TypeVar("T")

_TURN_S = 1.0  # Long enough that cold caches at its start hardly count in the total.
_LEAST_TURNS = 4


def course_of(row: PlannedRow) -> Course | None:
    return row.workload.course if isinstance(row.workload, ModelWorkload) else None


class _TrainingRow(RowRun):
    def __init__(self, planned: PlannedRow, limits: Limits) -> None:
        super().__init__(planned, limits)
        course = course_of(planned)
        assert course is not None
        self.course = course
        self.steps = max(1, course.epoch_size // (planned.workload.work().samples or 1))
        self._epochs: list[Epoch] = []
        self._peak_bytes: int | None = None

    def _ask(self, doing: str, action: Callable[[ModelTeam, float], T], calls: int = 1) -> T:
        team = self._team
        assert isinstance(team, ModelTeam)
        return self._step(doing, lambda _, timeout_s: action(team, timeout_s), calls)

    def _warm_up(self, limit_s: float) -> None:
        """Both checks come first, since either would undo the training. They also warm it up."""
        self._verify(1, "the second check")
        self.pilot_s = self._time_call_s(1)
        self._survey()
        self._epochs = []
        self._ask("loading the data", lambda team, left_s: team.enrol(self.course.data, left_s))

    def train(self, turn: int, turns: int, start_s: float) -> None:
        steps = self.steps * (turn + 1) // turns - self.steps * turn // turns
        samples = self._ask("training", lambda team, left_s: team.train(steps, left_s), steps)
        self._require_finite(samples.losses)
        self._record(samples, start_s)

    def end_epoch(self, turns: int) -> None:
        batches = self.course.data.test_samples * self.steps // self.course.epoch_size
        tested = self._ask("testing", ModelTeam.test, 1 + batches)
        self._require_finite([tested.loss or 0.0])
        self._peak_bytes = tested.peak_resident_bytes
        self._epochs.append(Epoch(turns=turns, test_loss=tested.loss, accuracy=tested.accuracy))

    def finish(self) -> None:
        self._refuse_impossible_rate(1)
        self.replicates.append(
            Replicate(
                first_call_ns=self._first_call_ns,
                warm_up_ns=[],
                calls=1,
                turns=self._turns,
                peak_resident_bytes=self._peak_bytes,
                epochs=self._epochs,
            )
        )

    def _require_finite(self, losses: list[float]) -> None:
        if not all(map(math.isfinite, losses)):
            when = f"in epoch {len(self._epochs) + 1}"
            raise Failure("wrong-result", f"the loss became NaN or infinite {when}; lower --lr")


class TrainingRun(GroupRun):
    def __init__(
        self, planned: PlannedGroup, limits: Limits, pool: WorkerPool, observer: Observer
    ) -> None:
        super().__init__(planned, limits, pool, observer)
        self._trainees = [_TrainingRow(row, limits) for row in planned.rows]
        self._rows = list(self._trainees)
        self._replicates = limits.replicates or 1

    def _sample(self, replicate: int) -> None:
        rows = [row for row in self._trainees if row.failure is None]
        epochs, epoch_s = rows[0].course.epochs, [row.steps * (row.pilot_s or 0) for row in rows]
        if not self._rounds:
            wanted = max(_LEAST_TURNS, round(max(epoch_s) / _TURN_S))
            self._rounds = min(wanted, *(row.steps for row in rows))
            total_s = sum(epoch_s) * epochs * self._replicates
            self._observer.note(f"{self._planned.id}: training takes about {total_s:.0f} s")
        orders, turns = balanced_orders(len(rows), self._random), self._rounds
        for number in range(epochs * turns):
            epoch, turn = divmod(number, turns)
            self._wait_for_quiet()
            order = (rows[position] for position in next(orders))
            self._each(order, lambda row: row.train(turn, turns, self._elapsed_s()))  # noqa: B023
            if turn == turns - 1:
                self._each(rows, lambda row: row.end_epoch(turns))
            done = (epoch + (turn + 1) / turns) / epochs
            self._observer.progressed((replicate + done) / self._replicates)
        self._each(rows, _TrainingRow.finish)
        for row in rows:
            training = summarise_training(row.replicates, row.planned.entry)
            if not row.failure and not replicate and training and training.loss_fell is False:
                label = row.planned.entry.label
                self._observer.note(f"warning: {self._planned.id}: {label}'s loss did not fall")
