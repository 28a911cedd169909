"""One row while its group is measured: its executor, its deadline and what it has gathered."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.plan import PlannedRow, SamplingLimits
from dlbench.engine.quiet import read_yardstick
from dlbench.engine.revision_checks import agreement, require_own_code
from dlbench.engine.schedule import pilot, scouting
from dlbench.engine.schedule.device import DeviceMethod, device_turn
from dlbench.engine.workload import Executor, Samples, Verified
from dlbench.results.records import (
    GpuUse,
    Load,
    Measured,
    Replicate,
    RevisionFacts,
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
_PROBING_CALLS = 100
_UNSTEADY_CLOCK = "the GPU's clock was still changing when the warm-up ended"


class RowRun:
    """Measures one row. A method that raises Failure is followed by a call of `fail`."""

    def __init__(self, planned: PlannedRow, limits: SamplingLimits, cpus: Sequence[int]) -> None:
        self.planned, self.sampling = planned, planned.workload.sampling
        self._limits, self._cpus = limits, cpus
        self.failure: Failure | None = None
        self.pilot_s = self.spent_s = 0.0
        self.share, self.slow_calls = pilot.Share(1, 1), scouting.SlowCalls()
        self.device_method, self.clock_was_unsteady = DeviceMethod(), False
        self.replicates: list[Replicate] = []
        self._executor: Executor | None = None
        self._runtime: Runtime | None = None
        self._checks: list[Verified] = []
        self._gpu: GpuUse | None = None
        self._roofline: Roofline | None = None
        self._returned: list[list[object]] = []  # By a revision's first replicates.
        self._imported: Imported | None = None

    @property
    def has_executor(self) -> bool:
        return self._executor is not None

    @property
    def lost_its_worker(self) -> bool:
        return self._executor is not None and not self._executor.alive

    def begin(self, executor: Executor, warm_up_limit_s: float) -> None:
        """Prepares a replicate, verifies its first call and warms it up."""
        self._executor = executor
        self._roofline = self._roofline or self.planned.workload.roofline(self._cpus)
        self._step("preparing", executor.prepare)
        self._first = first = self._verify(0, "its first call")
        if self._imported is None:
            self._prove_revision()
        first_s, pilot_s = (max(1, first.elapsed_ns) + first.setup_ns) / 1e9, self.pilot_s or None
        windows_s = pilot.warm_up(self._time_call_s, first_s, pilot_s, warm_up_limit_s)
        self.pilot_s, self._meter = pilot_s or min(windows_s), executor.load_meter()
        self._replicate = Replicate(
            first_call_ns=max(1, first.elapsed_ns),
            warm_up_ns=[round(time_s * 1e9, 1) for time_s in windows_s],
            calls=1,
            turns=[],
            device_turns=[],
        )

    @property
    def executor(self) -> Executor:
        assert self._executor is not None
        return self._executor

    def confirm_pilot(self, limit_s: float) -> None:
        if len(self.cpus_in_use) > 1:
            self.pilot_s = pilot.second_look(self._time_calls_s, self.pilot_s, limit_s)

    def scout(self, replicate_s: float, allowance_s: float) -> None:
        def time_blocks(calls: int, blocks: int) -> tuple[list[float], float]:
            samples, load = self._sample("warm-up", self.executor.rehearse, calls, blocks)
            return scouting.in_seconds(samples.wall_ns, samples.cpu_ns, load)

        if self.sampling.has_slow_calls:
            limits = replicate_s, min(self._limits.budget_s, allowance_s), allowance_s
            self.slow_calls = scouting.scout(time_blocks, self.pilot_s, *limits)

    def lead_in(self, rounds: int, replicate: int, replicates: int) -> None:
        timed_calls = rounds * self.share.calls * self.share.blocks
        calls = scouting.lead_in(self.slow_calls, timed_calls, replicate, replicates)
        if replicate and calls:
            self._sample("warm-up", self.executor.rehearse, calls, 1)

    def probe_load(self) -> None:
        self._step("warm-up", self.executor.probe_load, _PROBING_CALLS)

    def begin_epochs(self) -> None:
        if self.sampling.epochs:
            self._step("loading the data", self.executor.begin_epochs)

    def take_turn(self, start_s: float, number: int, rounds: int, draw: float) -> None:
        """Takes its turn in round `number`. `draw` is between 0 and 1, and varies its length."""
        if total := self.sampling.epochs * self.sampling.steps:
            steps = total * (number + 1) // rounds - total * number // rounds
            taking = functools.partial(self.executor.take_steps, steps)
            samples, load = self._meter.during(lambda: self._step("training", taking, steps))
        elif self.sampling.stretches:
            taking = functools.partial(self.executor.take_stretch, number)
            calls = math.ceil(self.executor.stretch_s() / self.pilot_s)
            samples, load = self._meter.during(lambda: self._step("sampling", taking, calls))
        else:
            share = self.share.varied(draw, self.pilot_s)
            samples, load = self._sample(
                "sampling", self.executor.sample, share.calls, share.blocks
            )
        self._replicate.turns.append(
            Turn(
                start_s=round(start_s, 4),
                wall_ns=samples.wall_ns,
                cpu_ns=samples.cpu_ns,
                call_ns=samples.call_ns,
                phases_ns=samples.phases_ns,
                throttling=samples.throttling,
                losses=samples.losses,
                yardstick_ns=read_yardstick(cpus) if (cpus := self.cpus_in_use) else [],
                load=load,
                stretch=samples.stretch,
                gpu_clock_mhz=self.executor.gpu_clock_mhz(),
            )
        )
        self._step("testing" if total else "profiling", self.executor.after_turn, 1 + total)

    def _sample(
        self, doing: str, make: Callable[[int, int, float], Samples], calls: int, blocks: int
    ) -> tuple[Samples, Load | None]:
        sample = functools.partial(make, calls, blocks)
        return self._meter.during(lambda: self._step(doing, sample, calls * blocks))

    def rehearse_turn(self) -> int | None:
        """Takes a turn that is not recorded, and gives the GPU's clock after it."""
        self._time_call_s(self.share.calls * self.share.blocks)
        return self.executor.gpu_clock_mhz()

    @property
    def has_device_time(self) -> bool:
        return self.planned.workload.has_device_time() and not self.device_method.is_given_up

    def _sample_device(self, method: str, calls: int) -> DeviceSampled:
        sample = functools.partial(self.executor.sample_device, method, calls)
        return self._step("device timing", sample, calls)

    def begin_device_time(self) -> None:
        self.device_method.begin(self._sample_device, self.pilot_s)

    def take_device_turn(self) -> None:
        if method := self.device_method.name:
            calls = self.share.calls * self.share.blocks
            try:
                turn = device_turn(self._sample_device, method, calls, self.pilot_s)
            except NoDeviceTime as error:
                self.device_method.give_up(str(error))
            else:
                clock_mhz = self.executor.gpu_clock_mhz()
                self._replicate.device_turns.append(replace(turn, gpu_clock_mhz=clock_mhz))

    def end_device_time(self) -> None:
        if doubt := self._step("device timing", self.executor.end_device_time):
            self.device_method.give_up(doubt)

    def require_device_time(self, method: str) -> None:
        """Fails a row that lacks its rivals' method, where the ratios rest on device time."""
        chosen = self.device_method
        if self._limits.metric == "device" and chosen.name != (method or None):
            lack = f"its rivals are timed by {method}, but" if chosen.name else "no device time:"
            raise Failure("unavailable", f"{lack} {chosen.doubt}; try --metric wall")

    @property
    def cpus_in_use(self) -> list[int]:
        """Lists its processors, or none for work on a GPU, of which a yardstick says nothing."""
        runtime = self._executor.read_back() if self._executor else None
        on_cpu = self.planned.entry.parameters.get("device", "cpu") == "cpu"
        return runtime.cpus if runtime and on_cpu else []

    def quiet_turns(self, is_quiet: Callable[[list[int]], bool]) -> int:
        return sum(is_quiet(turn.yardstick_ns) for turn in self._replicate.turns)

    def finish(self) -> None:
        """Verifies the timed call on new inputs, which a cached or folded result cannot pass."""
        last = self._verify(1, "the check after sampling")
        self._refuse_impossible_rates()
        self._prove_revision()
        if results := [*self._first.returned, *last.returned]:
            self._returned.append(results)
        self.replicates.append(
            replace(
                self._replicate,
                calls=self.share.calls * self.sampling.mix,
                peak_resident_bytes=last.peak_resident_bytes,
                connect_ns=last.connect_ns,
                operators_ns=last.operators_ns,
                epochs=last.epochs,
                scouted_calls=0 if self.replicates else self.slow_calls.scouted,
            )
        )

    def _prove_revision(self) -> None:
        if revision := self.planned.contestant.revision:
            self._imported = self._step("listing imports", self.executor.imported)
            require_own_code(revision, self._imported)

    def _revision_facts(self, baseline: "RowRun") -> RevisionFacts | None:
        if self._imported is None or self.failure:
            return None
        compared = baseline is not self and baseline.failure is None
        agrees, detail = agreement(self._returned, baseline._returned if compared else [])
        packages, helpers = self._imported.packages, self._imported.helpers
        return RevisionFacts(packages=packages, helpers=helpers, agrees=agrees, detail=detail)

    def release(self) -> None:
        if self._executor is not None:
            self._runtime = self._executor.read_back()
            self._executor.close()
            self._executor = None

    def fail(self, failure: Failure) -> None:
        self.failure = failure
        self.release()

    def result(self, baseline: "RowRun") -> Measured:
        failure = self.failure
        errors = [check.error for check in self._checks if check.error is not None]
        doubted = any(check.error is None or check.too_inexact for check in self._checks)
        method, replicates, runtime = self.device_method, self.replicates, self._runtime
        if method.is_given_up:
            replicates = [replace(replicate, device_turns=[]) for replicate in replicates]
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
            revision=self._revision_facts(baseline),
        )

    def read_gpu_use(self) -> None:
        if not (self.replicates or self.planned.entry.layers):
            reading = functools.partial(self.executor.gpu_use, self.pilot_s)
            self._gpu = self._step("reading the GPU", reading)

    def _refuse_impossible_rates(self) -> None:
        times_ns = [time for turn in self._replicate.turns for time in turn.wall_ns]
        self._refuse_impossible_rate(statistics.median(times_ns) / self.share.calls / 1e9)
        if spans_ns := [time for turn in self._replicate.device_turns for time in turn.span_ns]:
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
        try:
            self.executor.compute_reference(number)
        except MemoryError:
            raise Failure("out-of-memory", "its reference does not fit in memory") from None
        verified = self._step(doing, functools.partial(self.executor.verify, number))
        self._checks.append(dataclasses.replace(verified, returned=()))
        return verified

    def _time_call_s(self, calls: int) -> float:
        return self._time_calls_s(calls, 1)[0]

    def _time_calls_s(self, calls: int, blocks: int) -> list[float]:
        samples = self._step("warm-up", functools.partial(self.executor.sample, calls, blocks))
        return [(wall_ns + samples.setup_ns / blocks) / calls / 1e9 for wall_ns in samples.wall_ns]

    def _step(self, doing: str, action: Callable[[float], T], calls: int = 1) -> T:
        """Calls `action` with the seconds that it may take, and puts them on the row's clock."""
        timeout_s = self._limits.timeout_s
        if timeout_s is None:
            left_s = _STEP_TIMEOUT_S + _STEP_TIMEOUT_FACTOR * calls * self.pilot_s
            late = f"no answer for {left_s:.0f} s during {doing}; --timeout sets another limit"
        else:
            left_s = timeout_s - self.spent_s
            late = f"it passed --timeout {timeout_s:g} during {doing}"
        if left_s <= 0:
            raise Failure("timeout", late)
        began = awake_s()
        try:
            return action(left_s)
        except Failure as failure:
            ours = failure.status == "timeout" and awake_s() - began >= left_s
            late += f": {failure.reason}" if failure.detailed else ""
            raise Failure("timeout", late) if ours else failure from None
        finally:
            self.spent_s += awake_s() - began
