"""Runs callables of this process through the engine's scheduler.

Stretches of time stand for replicates.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from dlbench import native
from dlbench.engine.contestants import Contestant
from dlbench.engine.load import LoadMeter
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup, PlannedRow, SamplingLimits
from dlbench.engine.schedule import pilot
from dlbench.engine.schedule.group import GroupRun, measure_in_turn
from dlbench.engine.schedule.policy import Executors, GroupPolicy
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workload import Executor, Kind, Samples, Sampling, Verified, Workload
from dlbench.results.records import Entry, Group
from dlbench.worker.device_time import CUPTI, NoDeviceTime, by_cupti
from dlbench.worker.operation import DeviceSampled, Timed, time_blocks

_POLICY = GroupPolicy(pilot.LEAST_REPLICATES, most_replicates=10, least_calls=pilot.LEAST_ROUNDS)
_LOOKS, _LOOK_S = 10, 0.005


def _busy_children() -> set[int]:
    """Finds the children that work while no callable runs. They are rivals, and a pool is not."""
    busy = psutil.Process().children(recursive=True)
    for _ in range(_LOOKS):
        if busy := list(filter(_is_running, busy)):
            time.sleep(_LOOK_S)
    return {child.pid for child in busy}


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() == psutil.STATUS_RUNNING
    return False


@dataclass(frozen=True)
class CallableWorkload(Workload):
    """A callable whose first call has been made."""

    kind = Kind("callable")
    sampling = Sampling(has_slow_calls=True)

    timed: Timed
    first_call: Verified
    on_device: bool

    def has_device_time(self) -> bool:
        return self.on_device

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        return []


class _CallableExecutor(Executor):
    def __init__(self, workload: CallableWorkload, meter: LoadMeter) -> None:
        self._workload, self._meter, self._loop = workload, meter, native.loop()

    def load_meter(self) -> LoadMeter:
        return self._meter

    def verify(self, number: int, timeout_s: float) -> Verified:
        """Makes no call, since `compare` checks the results before and after all stretches."""
        return self._workload.first_call

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        sampled = time_blocks(self._loop, self._workload.timed, calls, blocks)
        wall_ns = [max(1, time_ns) for time_ns in sampled.wall_ns]
        return Samples(wall_ns, sampled.cpu_ns, setup_ns=sampled.setup_ns)

    def end_device_time(self, timeout_s: float) -> str:
        self._loop.stop_tracing()
        return ""

    def sample_device(self, method: str, calls: int, timeout_s: float) -> DeviceSampled:
        if method != CUPTI:
            return DeviceSampled([], "CUDA events would need the call's stream")
        try:
            return DeviceSampled(by_cupti(self._loop, *self._workload.timed, calls))
        except NoDeviceTime as error:
            return DeviceSampled([], str(error))


class _InProcess(Executors):
    def __init__(self) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        self._meter = LoadMeter([os.getpid()], cpus, rivals=_busy_children())

    def start(self, row: PlannedRow, *_: object) -> Executor:
        assert isinstance(row.workload, CallableWorkload)
        return _CallableExecutor(row.workload, self._meter)


def interleave(
    names: Sequence[str], workloads: Sequence[CallableWorkload], limits: SamplingLimits
) -> Group:
    rows = [
        PlannedRow(Entry.of_no_case(name), workload, Contestant(name, "", None, ""))
        for name, workload in zip(names, workloads, strict=True)
    ]
    run = GroupRun(PlannedGroup("", rows, limits), _POLICY, _InProcess(), Observer())
    return measure_in_turn([run])[0]
