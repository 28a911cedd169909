"""Roughly how long a group will take, before anything has run."""

import functools
import math
import os
from dataclasses import astuple

from dlbench import native
from dlbench.engine.gpu_use import BURST_S
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.replication import plan_replication
from dlbench.engine.schedule import pilot
from dlbench.engine.workers.key import WorkerKey
from dlbench.frameworks.catalogue import find_framework
from dlbench.system.limits import most_threads

_SHARE_OF_PEAK = 0.3
_GPU_FLOP_PER_S = 1e13
_BYTES_PER_S = 1e9  # Of a transfer.
_MOVED_BYTES_PER_S = 1e10
_TURN_S = 0.003  # Beyond its calls.
_IMPORTED_BYTES_PER_S = 2e8
_DETECT_BUDGET_S = 10.0


@functools.cache
def _core_flop_per_s() -> float:
    return _SHARE_OF_PEAK * native.bound().peak_flop_per_s([min(os.sched_getaffinity(0))])


class Estimator:
    """Takes a run's groups in order, and counts each import once."""

    def __init__(self) -> None:
        self._at_once = most_threads()
        self._started: set[object] = set()

    def group_s(self, group: PlannedGroup) -> float:
        return sum(filter(None, self.rows_s(group)))

    def rows_s(self, group: PlannedGroup) -> list[float | None]:
        """Estimates each row's seconds, or gives None if it cannot run or takes no worker."""
        return [self._row_s(row, group) for row in group.rows]

    def _row_s(self, row: PlannedRow, group: PlannedGroup) -> float | None:
        workload, sampling = row.workload, row.workload.sampling
        if workload.refusal(row.contestant) or not (keys := workload.workers(row.contestant, 0)):
            return None
        limits, replication = group.limits, plan_replication(group)
        work, setup = workload.work(), keys[0].setup
        rate = setup.threads * _core_flop_per_s() if setup.gpu is None else _GPU_FLOP_PER_S
        call_s = (work.flops or 0) / rate + (work.payload_bytes or 0) / _BYTES_PER_S
        call_s = max(call_s, (work.moved_bytes or 0) / _MOVED_BYTES_PER_S * (setup.gpu is None))
        budget_s = _DETECT_BUDGET_S if limits.detect else limits.budget_s
        replicates = replication.policy.affordable(budget_s, call_s, 1e-9)
        if calls := sampling.epochs * sampling.steps:
            sampling_s = replicates * calls * call_s
        else:
            rounds, [share] = astuple(
                pilot.schedule([max(call_s, 1e-6)], budget_s / replicates, [row.budget_share])
            )
            sampling_s = (
                replicates * rounds * (1.1 * math.prod(share) * max(call_s, 1e-6) + _TURN_S)
            )
        if workload.has_device_time():  # The clock's warm-up, the burst, and the device's rounds.
            sampling_s *= 2 if limits.metric == "device" else 1.2
            sampling_s += (replicates * pilot.CLOCK_WINDOW_S + BURST_S) * row.budget_share
        checks_s = replicates * (4 * call_s + workload.loading_s())
        keys = [key for number in range(replicates) for key in replication.keys(row, number)]
        return sampling_s + checks_s + self._imports_s(keys)

    def _imports_s(self, keys: list[WorkerKey]) -> float:
        framework = find_framework(keys[0].contestant.framework)
        found = {(key.parent if framework.forks else None) or key: key for key in keys}
        new = [key for name, key in found.items() if name not in self._started]
        self._started |= found.keys()
        count = sum(key.layout.most_on_a_host if key.layout else 1 for key in new)
        each_s = framework.resident_bytes / _IMPORTED_BYTES_PER_S
        return each_s * count / max(1, min(count, self._at_once))
