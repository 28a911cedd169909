"""A row of `judge`, which makes a few calls for each request.

The coordinator writes each call's inputs into the buffers, and reads its outputs, while this
process is stopped. So nothing here knows the answers, or which calls are checked.
"""

import contextlib
import functools
import gc
import os
import threading
import time
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from dlbench.errors import Crash
from dlbench.specs.judge import Problem, Region, Slot, SourceFile, Template
from dlbench.worker.device_time import DeviceCall, NoDeviceTime, Tracer
from dlbench.worker.judge import peak_memory
from dlbench.worker.judge.building import (
    prepare_builds,
    remove_stale_locks,
    showing_compiler_errors,
)
from dlbench.worker.judge.reference_runner import run_reference
from dlbench.worker.judge.ring import Ring
from dlbench.worker.judge.streams import Outputs, call_in_order
from dlbench.worker.judge.tampering import TamperCheck
from dlbench.worker.judge.tensors import NotPlain, expose
from dlbench.worker.judge.timed_code import CodeSpec, FileCode, TimedCode, run_candidate
from dlbench.worker.judge.waking import wake_processors
from dlbench.worker.operation import Action, Context, Operation, Timed, cpu_time_ns
from dlbench.worker.operations.judge_route import RouteCode
from dlbench.worker.operations.kernel import LoadKernel
from dlbench.worker.process import settle_heap, unpin
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code
from dlbench.worker.waiting import with_waits

TRACED, IN_ORDER = "traced", "in order"  # Ways of calling on a GPU, beside the usual one.


class LoadJudged(NamedTuple):
    """Makes a row's buffers, and runs no code of the user's yet."""

    slots: List[Slot]
    ring_length: int
    progress_path: str
    cold_cache: bool = False

    def load(self, context: Context) -> "JudgedOperation":
        ring = Ring(self.slots, self.ring_length, self.progress_path)
        return JudgedOperation(context, self.slots, ring, self.cold_cache)


class Buffers(NamedTuple):
    pid: int
    regions: List[Region]  # That each call runs on.
    ring: List[List[Region]]  # For the inputs of several calls.


class Locate(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> Buffers:
        ring = [place.regions() for place in operation.ring.places]
        return Buffers(os.getpid(), operation.memory.regions(), ring)


class Built(NamedTuple):
    elapsed_ns: int
    route: str
    execution: str
    may_pack: bool
    unmatched: List[str]


class Build(NamedTuple):
    code: Optional[CodeSpec]
    kernel: Optional[LoadKernel] = None  # In place of the code.
    folder: str = ""  # For a candidate's extensions.
    interprets_triton: bool = False

    def answer(self, operation: "JudgedOperation") -> Built:
        return operation.build(self)


class BuildAhead(NamedTuple):
    """Runs a candidate's file, only for the extensions that this builds."""

    problem: Optional[Problem]
    candidate: SourceFile
    folder: str

    def answer(self, worker: Worker) -> None:
        unpin()
        prepare_builds(self.folder, False)
        remove_stale_locks(self.folder)
        with running_users_code(
            self.candidate.path, worker.context.backend
        ), showing_compiler_errors():
            reference = run_reference(self.problem).module if self.problem else None
            run_candidate(self.candidate, self.problem, reference)


class Returned(NamedTuple):
    elapsed_ns: int
    cpu_ns: int
    outputs: List[Region]
    not_plain: str = ""  # What it returned instead of a plain tensor.
    device: Optional[DeviceCall] = None  # If it was traced, and no record was lost.
    copies: Optional[List[int]] = None  # The outputs' addresses, if it was one of several calls.
    is_lean: bool = False  # Only a few copies need to come between two such calls.


class MakeCalls(NamedTuple):
    """Makes one call for each template. It is addressed to the worker, which does nothing else."""

    slot: int
    templates: List[Template]
    call_mode: str = ""
    may_be_lean: bool = True
    waking_ns: int = 0  # To keep its processors busy for, before the first call.

    def answer(self, worker: Worker) -> List[Returned]:
        operation = worker.slots[self.slot]
        assert isinstance(operation, JudgedOperation)
        return operation.make_calls(self)


class StartTracing(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> str:
        """Why it cannot, if so."""
        try:
            Tracer(operation.loop)
        except NoDeviceTime as error:
            return str(error)
        return ""


class MeasureOperators(NamedTuple):
    template: Template

    def answer(self, operation: "JudgedOperation") -> Tuple[Optional[float], bool]:
        """Gives the share of a call in PyTorch's operators, and whether nothing else computes."""
        return operation.operator_use(self.template)


class MeasurePeak(NamedTuple):
    template: Template

    def answer(self, operation: "JudgedOperation") -> Optional[int]:
        return operation.peak_bytes(self.template)


class WriteBack(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> None:
        assert operation.timed_code is not None
        operation.timed_code.write_back()


class WatchThreads(NamedTuple):
    seconds: float

    def answer(self, operation: "JudgedOperation") -> int:
        """The nanoseconds that Python's other threads computed for, meanwhile."""
        before = _thread_times_ns()
        time.sleep(self.seconds)
        return sum(
            time_ns - before.get(thread, 0) for thread, time_ns in _thread_times_ns().items()
        )


class CheckTampering(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> Optional[str]:
        return operation.tamper_check.broken() if operation.tamper_check else None


def _thread_times_ns() -> Dict[int, int]:
    """Native pools are left out: they spin for a while after each call, by design."""
    times_ns = {}
    for thread in threading.enumerate():
        number = getattr(thread, "native_id", None)  # Since Python 3.8.
        if number and thread is not threading.main_thread():
            with contextlib.suppress(OSError):  # It has ended.
                times_ns[number] = time.clock_gettime_ns(~number << 3 | 6)  # Its CPU clock.
    return times_ns


class JudgedOperation(Operation):
    collects_garbage = True

    def __init__(self, context: Context, slots: List[Slot], ring: Ring, cold_cache: bool) -> None:
        super().__init__(context)
        self.ring, self.cold_cache = ring, cold_cache
        self._context, self.slots, self.memory = context, slots, ring.memory
        self.now_ns = self.loop.now_ns
        self.timed_code: Optional[TimedCode] = None
        self.tamper_check: Optional[TamperCheck] = None
        self._path = ""
        self._device: Optional[str] = None  # Where a candidate's outputs must be.
        self._result: Any = None
        self._hosts: List[Any] = []

    def timed_call(self) -> Action:
        raise Crash("a row of judge is called one request at a time")

    def build(self, request: Build) -> Built:
        code, start_ns = request.code, self.now_ns()
        timed_code: TimedCode
        if code is None:
            assert request.kernel is not None
            timed_code = RouteCode(self._context, request.kernel, self.slots, self.memory.arrays)
        else:
            file = code.candidate or (code.problem and code.problem.file)
            assert file
            self._path = file.path
            prepare_builds(request.folder, request.interprets_triton)
            if code.candidate:
                self._device, self.tamper_check = (
                    self.backend.setup.device,
                    TamperCheck(self, self.loop),
                )
            with running_users_code(self._path, self.backend), showing_compiler_errors():
                timed_code = FileCode(self._context, code, self.slots, self.memory)
        self.timed_code, elapsed_ns = timed_code, self.now_ns() - start_ns
        route, execution, unmatched = timed_code.route, timed_code.execution, timed_code.unmatched
        return Built(elapsed_ns, route, execution, timed_code.may_pack, list(unmatched))

    def operator_use(self, template: Template) -> Tuple[Optional[float], bool]:
        from dlbench.worker.judge.operator_use import measure_operator_use

        assert self.timed_code is not None
        prepare = functools.partial(self.timed_code.bind, template)
        with running_users_code(self._path, self.backend):
            share, is_all = measure_operator_use(prepare, self.backend.setup.gpu is not None)
        return share, is_all

    def peak_bytes(self, template: Template) -> Optional[int]:
        assert self.timed_code is not None
        self._result, self._hosts, setup = None, [], self.backend.setup
        with running_users_code(self._path, self.backend):
            run = with_waits(self.timed_code.bind(template)).call
            if setup.gpu is None:
                return peak_memory.on_the_host(run)
            return peak_memory.on_the_gpu(run, setup.device)

    def make_calls(self, request: MakeCalls) -> List[Returned]:
        assert self.timed_code is not None
        templates, call_mode, ring = request.templates, request.call_mode, self.ring
        with running_users_code(self._path, self.backend), showing_compiler_errors(), self.timing():
            if len(templates) == 1:
                return [self.call(templates[0], call_mode)]
            ahead = templates if request.may_be_lean and self.timed_code.binds_ahead else []
            calls = [with_waits(self.timed_code.bind(template)) for template in ahead]
            gc.collect(0)  # Or those new objects could set off a collection in a call.
            wake_processors(self.backend.setup.threads, request.waking_ns)
            settle_heap()
            if calls:
                made = self._call_leanly(self.timed_code, calls)
            else:
                made = [self._call_at(*pair, call_mode) for pair in enumerate(templates)]
        is_lean = self.timed_code.binds_ahead and ring.has_usual_outputs
        return [
            returned._replace(outputs=outputs, copies=copies, is_lean=is_lean)
            for returned, (outputs, copies) in zip(made, map(ring.outputs, range(len(made))))
        ]

    def _call_at(self, place: int, template: Template, call_mode: str) -> Returned:
        assert self.timed_code is not None
        self.ring.bring_inputs(place)
        returned = self.call(template, call_mode)
        if self.backend.setup.gpu is not None:
            self.timed_code.write_back()
        self.ring.keep_inputs(place)
        self.ring.keep_outputs(place, self._result, returned.outputs)
        return returned

    def _call_leanly(self, timed_code: TimedCode, calls: List[Timed]) -> List[Returned]:
        ring, now_ns, times_ns, not_plain, self._hosts = self.ring, self.now_ns, [], "", []
        cpu_start_ns, began_ns = cpu_time_ns(), now_ns()
        for place, (run, wait, _) in enumerate(calls):
            ring.bring_inputs(place)
            start_ns = now_ns()
            self._result = None
            self._result = run()
            if wait:
                wait()
            times_ns.append(now_ns() - start_ns)
            if not ring.keep_usual_outputs(place, self._result):
                returned = self._returned(Returned(0, 0, []), timed_code.outputs(self._result))
                ring.keep_outputs(place, self._result, returned.outputs)
                not_plain, self._hosts = not_plain or returned.not_plain, []
            ring.keep_inputs(place)
        cpu_share = (cpu_time_ns() - cpu_start_ns) / max(1, now_ns() - began_ns)
        return [Returned(ns, round(cpu_share * ns), [], not_plain) for ns in times_ns]

    def call(self, template: Template, call_mode: str) -> Returned:
        timed_code, now_ns = self.timed_code, self.now_ns
        assert timed_code is not None
        run, wait, _ = with_waits(timed_code.bind(template))
        if call_mode == IN_ORDER:
            device = self.backend.setup.device
            outputs = call_in_order(lambda: timed_code.outputs(run()), timed_code.inputs, device)
            timed_code.save_state()
            return self._returned(Returned(0, 0, []), outputs)
        wait = wait or self.backend.wait or bool
        wait()
        gpu = self.backend.setup.gpu
        if self.cold_cache and gpu is not None:
            self.loop.sample_cuda(bool, None, 1, gpu, None, True, None)  # Only for its flush.
        tracer = Tracer(self.loop) if call_mode == TRACED else None
        if tracer:
            tracer.take()
        self._hosts = []
        cpu_start_ns, start_ns = cpu_time_ns(), now_ns()
        self._result = None  # Freeing a result is part of a call's cost.
        self._result = run()
        wait()
        elapsed_ns, cpu_ns = now_ns() - start_ns, cpu_time_ns() - cpu_start_ns
        returned = Returned(elapsed_ns, cpu_ns, [], "", tracer.take() if tracer else None)
        timed_code.save_state()
        return self._returned(returned, timed_code.outputs(self._result))

    def _returned(self, returned: Returned, outputs: Outputs) -> Returned:
        for name, value in outputs:
            try:
                region, host = expose(value, self._device)
            except NotPlain as error:
                return returned._replace(outputs=[], not_plain=f"{name} is {error}")
            returned.outputs.append(region)
            self._hosts.append(host)
        return returned
