"""One row while its group is measured: its executor, its deadline and what it has gathered."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.load import LoadMeter
from dlbench.engine.plan import PlannedRow, SamplingLimits
from dlbench.engine.quiet import read_yardstick
from dlbench.engine.schedule import pilot, scouting
from dlbench.engine.schedule.device import DeviceMethod, device_turn
from dlbench.engine.schedule.revision_checks import require_own_code
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Samples, Verified
from dlbench.results.records import (
    DeviceTurn,
    GpuUse,
    Load,
    Measured,
    Replicate,
    Roofline,
    Runtime,
    Turn,
)
from dlbench.worker.device_time import NoDeviceTime
from dlbench.worker.operation import DeviceSampled
from dlbench.worker.revision_imports import Imported

T = TypeVar("T")

# Without --timeout a row may take as long as it needs, but a single step may not hang.
_STEP_TIMEOUT_S = 600.0
_STEP_TIMEOUT_FACTOR = 20
_UNSTEADY_CLOCK = "the GPU's clock was still changing when the warm-up ended"


class RowRun:
    """Its methods raise Failure; the caller then ends the row with `fail`."""

    def __init__(self, planned: PlannedRow, limits: SamplingLimits) -> None:
        self.planned = planned
        self.failure: Failure | None = None
        self.pilot_s: float | None = None
        self.share: pilot.Share | None = None
        self.slow_calls = scouting.SlowCalls()
        self.replicates: list[Replicate] = []
        self._limits = limits
        self._executor: Executor | None = None
        self._runtime: Runtime | None = None
        self._checks: list[Verified] = []
        self._gpu: GpuUse | None = None
        self._roofline: Roofline | None = None
        self._cpus: list[int] = []
        self.spent_s = 0.0
        self._first_call_ns = self._first_setup_ns = 0
        self._warm_up_s: list[float] = []
        self._turns: list[Turn] = []
        self._device_turns: list[DeviceTurn] = []
        self._meter = LoadMeter([], [])
        self.device_method = DeviceMethod()
        self.clock_was_unsteady = False
        self.returned: list[list[object]] = []
        self._replicate_results: list[object] = []
        self.imported: Imported | None = None

    @property
    def has_executor(self) -> bool:
        return self._executor is not None

    @property
    def lost_its_worker(self) -> bool:
        return self._executor is not None and not self._executor.alive

    def begin(self, pool: WorkerPool, keys: list[WorkerKey], warm_up_limit_s: float) -> None:
        """Prepares a replicate, verifies its first call and warms it up."""
        workload = self.planned.workload
        self._executor = workload.executor(pool, keys, self._limits.seed)
        self._turns, self._device_turns, self._replicate_results = [], [], []
        self._cpus = pool.cpus
        self._roofline = self._roofline or workload.roofline(self._cpus)
        self._step("preparing", lambda executor, timeout_s: executor.prepare(timeout_s))
        first = self._verify(0, "its first call")
        self._first_call_ns, self._first_setup_ns = max(1, first.elapsed_ns), first.setup_ns
        if self.imported is None:
            self._prove_revision()
        self._warm_up(warm_up_limit_s)
        pids = self._executor.processes()
        self._meter = LoadMeter(pids, self._executor.runtime.cpus if pids else [])

    def _warm_up(self, limit_s: float) -> None:
        first_s = (self._first_call_ns + self._first_setup_ns) / 1e9
        self._warm_up_s = pilot.warm_up(self._time_call_s, first_s, self.pilot_s, limit_s)
        if self.pilot_s is None:
            self.pilot_s = min(self._warm_up_s)

    def confirm_pilot(self, limit_s: float) -> None:
        if self.pilot_s and len(self.cpus_in_use) > 1:
            self.pilot_s = pilot.second_look(self._time_calls_s, self.pilot_s, limit_s)

    def scout(self, replicate_s: float, allowance_s: float) -> None:
        def time_blocks(calls: int, blocks: int) -> tuple[list[float], float]:
            samples, load = self._sample("warm-up", calls, blocks)
            return scouting.in_seconds(samples.wall_ns, samples.cpu_ns, load)

        if self.pilot_s and self.planned.workload.kind.runs_users_code:
            limits = replicate_s, min(self._limits.budget_s, allowance_s), allowance_s
            self.slow_calls = scouting.scout(time_blocks, self.pilot_s, *limits)

    def lead_in(self, rounds: int, replicate: int, replicates: int) -> None:
        assert self.share is not None
        timed_calls = rounds * self.share.calls * self.share.blocks
        if replicate and (
            calls := scouting.lead_in(self.slow_calls, timed_calls, replicate, replicates)
        ):
            self._sample("warm-up", calls, 1)

    def take_turn(self, start_s: float, draw: float) -> None:
        assert self.share is not None
        share = self.share.varied(draw, self.pilot_s or 0.0)
        self._record(*self._sample("sampling", share.calls, share.blocks), start_s)
        self._step("profiling", lambda executor, timeout_s: executor.after_turn(timeout_s))

    def _sample(self, doing: str, calls: int, blocks: int) -> tuple[Samples, Load | None]:
        def sample(executor: Executor, timeout_s: float) -> tuple[Samples, Load | None]:
            return self._meter.during(lambda: executor.sample(calls, blocks, timeout_s))

        return self._step(doing, sample, calls * blocks)

    def _record(self, samples: Samples, load: Load | None, start_s: float) -> None:
        self._turns.append(
            Turn(
                start_s=round(start_s, 4),
                wall_ns=samples.wall_ns,
                cpu_ns=samples.cpu_ns,
                phases_ns=samples.phases_ns,
                throttling=samples.throttling,
                losses=samples.losses,
                yardstick_ns=read_yardstick(cpus) if (cpus := self.cpus_in_use) else [],
                load=load,
                gpu_clock_mhz=self._gpu_clock_mhz(),
            )
        )

    def _gpu_clock_mhz(self) -> int | None:
        return self._executor.gpu_clock_mhz() if self._executor else None

    def rehearse_turn(self) -> int | None:
        """Keeps nothing but the GPU's clock after it."""
        assert self.share is not None
        self._time_call_s(self.share.calls * self.share.blocks)
        return self._gpu_clock_mhz()

    @property
    def has_device_time(self) -> bool:
        return self.planned.workload.has_device_time() and not self.device_method.is_given_up

    def _sample_device(self, method: str, calls: int) -> DeviceSampled:
        return self._step(
            "device timing",
            lambda executor, left: executor.sample_device(method, calls, left),
            calls,
        )

    def begin_device_time(self) -> None:
        self.device_method.begin(self._sample_device, self.pilot_s or 0.0)

    def take_device_turn(self) -> None:
        assert self.share is not None
        if method := self.device_method.name:
            calls = self.share.calls * self.share.blocks
            try:
                turn = device_turn(self._sample_device, method, calls, self.pilot_s or 0.0)
            except NoDeviceTime as error:
                self.device_method.give_up(str(error))
            else:
                self._device_turns.append(replace(turn, gpu_clock_mhz=self._gpu_clock_mhz()))

    def end_device_time(self) -> None:
        self._step("device timing", lambda executor, left: executor.end_device_time(left))

    def require_device_time(self, method: str) -> None:
        """By the method of the group's other rows, where the ratios rest on it."""
        own = self.device_method
        if self._limits.metric == "device" and own.name != (method or None):
            lack = f"its rivals are timed by {method}, but" if own.name else "no device time:"
            raise Failure("unavailable", f"{lack} {own.doubt}; try --metric wall")

    @property
    def cpus_in_use(self) -> list[int]:
        """None for work on a GPU, of which a yardstick says nothing."""
        runtime = self._executor.runtime if self._executor else None
        on_cpu = self.planned.entry.parameters.get("device", "cpu") == "cpu"
        return runtime.cpus if runtime and on_cpu else []

    def quiet_turns(self, is_quiet: Callable[[list[int]], bool]) -> int:
        """In this replicate."""
        return sum(is_quiet(turn.yardstick_ns) for turn in self._turns)

    def finish(self) -> None:
        """Verifies the timed call on new inputs, which a cached or folded result cannot pass."""
        assert self.share is not None
        verified = self._verify(1, "the check after sampling")
        self._refuse_impossible_rates(self.share.calls)
        self._prove_revision()
        if self._replicate_results:
            self.returned.append(self._replicate_results)
        self.replicates.append(
            Replicate(
                first_call_ns=self._first_call_ns,
                warm_up_ns=[round(time_s * 1e9, 1) for time_s in self._warm_up_s],
                calls=self.share.calls,
                turns=self._turns,
                peak_resident_bytes=verified.peak_resident_bytes,
                connect_ns=verified.connect_ns,
                operators_ns=verified.operators_ns,
                device_turns=self._device_turns,
                scouted_calls=0 if self.replicates else self.slow_calls.scouted,
            )
        )

    def _prove_revision(self) -> None:
        if revision := self.planned.contestant.revision:
            self.imported = self._step("listing imports", lambda own, left: own.imported(left))
            require_own_code(revision, self.imported)

    def release(self) -> None:
        if self._executor is not None:
            self._runtime = self._executor.runtime
            self._executor.close()
            self._executor = None

    def fail(self, failure: Failure) -> None:
        self.failure = failure
        self.release()

    def result(self) -> Measured:
        failure = self.failure
        errors = [check.error for check in self._checks if check.error is not None]
        doubted = any(check.error is None or check.too_inexact for check in self._checks)
        method, replicates, runtime = self.device_method, self.replicates, self._runtime
        if method.is_given_up:
            replicates = [replace(own, device_turns=[]) for own in replicates]
        if runtime and self.clock_was_unsteady:
            runtime = replace(runtime, warnings=[*runtime.warnings, _UNSTEADY_CLOCK])
        return Measured(
            entry=self.planned.entry,
            kind=self.planned.workload.kind.name,
            work=self.planned.workload.work(),
            status=failure.status if failure else "ok",
            reason=failure.reason if failure else None,
            runtime=runtime,
            error=failure.error if failure else max(errors, default=None),
            verified=not (failure or doubted),
            gpu=self._gpu,
            roofline=self._roofline,
            replicates=replicates,
            device_method=method.name,
            device_doubt=method.doubt,
        )

    def read_gpu_use(self) -> None:
        if not (self.replicates or self.planned.entry.layers):
            call_s = self.pilot_s or 1.0
            self._gpu = self._step(
                "reading the GPU", lambda executor, left: executor.gpu_use(call_s, left)
            )

    def _refuse_impossible_rates(self, calls: int) -> None:
        wall_ns = statistics.median(t for turn in self._turns for t in turn.wall_ns) / calls
        self._refuse_impossible_rate(wall_ns / 1e9)
        if spans_ns := [time for turn in self._device_turns for time in turn.span_ns]:
            try:
                self._refuse_impossible_rate(statistics.median(spans_ns) / 1e9)
            except Failure as failure:
                if self._limits.metric == "device":
                    raise
                self.device_method.give_up(failure.reason)

    def _refuse_impossible_rate(self, call_s: float) -> None:
        rate = (self.planned.workload.work().flops or 0) / call_s
        if self._roofline and rate > self._roofline.impossible_flop_per_s:
            # The probe may have met a bad moment.
            self._roofline = self.planned.workload.roofline(self._cpus, again=True)
        if self._roofline and rate > (most := self._roofline.impossible_flop_per_s):
            raise Failure(
                "wrong-result",
                f"a broken measurement: {rate / 1e9:,.0f} GFLOP/s, where this machine cannot reach "
                f"{most / 1e9:,.0f}; the work was skipped, or not waited for",
            )

    def _verify(self, number: int, doing: str) -> Verified:
        assert self._executor is not None
        try:
            self._executor.compute_reference(number)
        except MemoryError:
            raise Failure("out-of-memory", "its reference does not fit in memory") from None
        verified = self._step(doing, lambda executor, timeout_s: executor.verify(number, timeout_s))
        self._replicate_results += verified.returned
        self._checks.append(dataclasses.replace(verified, returned=()))
        return verified

    def _time_call_s(self, calls: int) -> float:
        return self._time_calls_s(calls, 1)[0]

    def _time_calls_s(self, calls: int, blocks: int) -> list[float]:
        samples = self._step(
            "warm-up", lambda executor, timeout_s: executor.sample(calls, blocks, timeout_s)
        )
        return [(wall_ns + samples.setup_ns / blocks) / calls / 1e9 for wall_ns in samples.wall_ns]

    def _step(self, doing: str, action: Callable[[Executor, float], T], calls: int = 1) -> T:
        assert self._executor is not None
        timeout_s = self._limits.timeout_s
        if timeout_s is None:
            left_s = _STEP_TIMEOUT_S + _STEP_TIMEOUT_FACTOR * calls * (self.pilot_s or 0.0)
            late = f"no answer for {left_s:.0f} s during {doing}; --timeout sets another limit"
        else:
            left_s = timeout_s - self.spent_s
            late = f"it passed --timeout {timeout_s:g} during {doing}"
        if left_s <= 0:
            raise Failure("timeout", late)
        began = awake_s()
        try:
            return action(self._executor, left_s)
        except Failure as failure:
            ours = failure.status == "timeout" and awake_s() - began >= left_s
            late += f": {failure.reason}" if failure.detailed else ""
            raise Failure("timeout", late) if ours else failure from None
        finally:
            self.spent_s += awake_s() - began
