"""Roughly how long a group will take, before anything has run."""

import functools
import os

from dlbench import native
from dlbench.engine import pilot
from dlbench.engine.plan import Limits, PlannedGroup, PlannedRow
from dlbench.engine.team import Seat
from dlbench.engine.training_run import course_of
from dlbench.engine.unseated import refusal
from dlbench.frameworks.catalogue import find_framework
from dlbench.system.limits import most_threads

_SHARE_OF_PEAK = 0.4
_GPU_FLOP_PER_S = 1e13
_BYTES_PER_S = 1e9  # Of a transfer, and of loading and checking a case's tensors.
_IMPORTED_BYTES_PER_S = 1e8
_DETECT_BUDGET_S = 10.0


@functools.cache
def _core_flop_per_s() -> float:
    return _SHARE_OF_PEAK * native.bound().peak_flop_per_s([min(os.sched_getaffinity(0))])


class Estimator:
    """Takes a run's groups in order, and counts each import once."""

    def __init__(self, with_imports: bool = True) -> None:
        self._with_imports = with_imports
        self._at_once = most_threads()
        self._seated: set[Seat] = set()

    def group_s(self, group: PlannedGroup, limits: Limits) -> float:
        return sum(self.row_s(row, limits) or 0.0 for row in group.rows)

    def row_s(self, row: PlannedRow, limits: Limits) -> float | None:
        """None for a row that cannot run, or that takes no worker."""
        workload, course = row.workload, course_of(row)
        if refusal(workload, row.contestant) or not (seats := workload.seats(row.contestant, 0)):
            return None
        work, setup = workload.work(), seats[0].setup
        rate = setup.threads * _core_flop_per_s() if setup.gpu is None else _GPU_FLOP_PER_S
        call_s = (work.flops or 0) / rate + (work.payload_bytes or 0) / _BYTES_PER_S
        budget_s = _DETECT_BUDGET_S if limits.detect else limits.budget_s
        replicates = limits.replicates or (1 if course else pilot.default_replicates(budget_s))
        if course:
            steps = course.epochs * max(1, course.epoch_size // (work.samples or 1))
            sampling_s = replicates * steps * call_s
        else:
            sampling_s = max(
                1.1 * budget_s * row.budget_share, replicates * pilot.LEAST_ROUNDS * call_s
            )
        checks_s = replicates * (4 * call_s + workload.footprint_bytes() / _BYTES_PER_S)
        imports_s = self._imports_s(row, replicates) if self._with_imports else 0.0
        return sampling_s + checks_s + imports_s

    def _imports_s(self, row: PlannedRow, replicates: int) -> float:
        seats = {seat for n in range(replicates) for seat in row.workload.seats(row.contestant, n)}
        count = sum(
            seat.layout.most_on_a_host if seat.layout else 1 for seat in seats - self._seated
        )
        self._seated |= seats
        each_s = find_framework(row.contestant.framework).resident_bytes / _IMPORTED_BYTES_PER_S
        return each_s * count / max(1, min(count, self._at_once))
