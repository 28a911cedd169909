"""A row of `judge`, which makes a few calls for each request.

The oracle puts each call's inputs into the shared buffer, and checks its outputs, while this
process is stopped. So nothing here knows the answers, or which calls are checked.
"""

import contextlib
import functools
import gc
import os
import threading
import time
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from dlbench.errors import Crash, Unavailable
from dlbench.specs.judge import (
    LARGE_BYTES,
    Output,
    Problem,
    Region,
    Sharing,
    Slot,
    SourceFile,
    Template,
)
from dlbench.worker.device_time import DeviceCall, NoDeviceTime, Tracer
from dlbench.worker.judge import peak_memory
from dlbench.worker.judge.building import (
    prepare_builds,
    remove_stale_locks,
    showing_compiler_errors,
)
from dlbench.worker.judge.reference_runner import run_reference
from dlbench.worker.judge.ring import NUMBERS, Ring
from dlbench.worker.judge.shared_buffer import SharedBuffer
from dlbench.worker.judge.streams import Outputs, call_in_order
from dlbench.worker.judge.tampering import TamperCheck
from dlbench.worker.judge.tensors import NotPlain, expose
from dlbench.worker.judge.timed_code import CodeSpec, FileCode, TimedCode, run_candidate
from dlbench.worker.judge.waking import wake_processors
from dlbench.worker.operation import Action, Context, Operation, Timed, cpu_time_ns
from dlbench.worker.operations.judge_route import RouteCode
from dlbench.worker.operations.kernel import LoadKernel
from dlbench.worker.process import grow_heap, settle_heap, stop_keeping_memory, unpin
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code
from dlbench.worker.waiting import with_waits

_HEAP_OUTPUTS, _HEAP_BYTES = 8, 2 << 20
# Ways of calling on a GPU, beside the usual one.
TRACED, INPUTS_LATE, STREAMS_LATE = "traced", "inputs late", "other streams late"


class TryBuffer(NamedTuple):
    sharing: Sharing

    def answer(self, worker: Worker) -> str:
        """Says why it cannot use the buffer, if so."""
        try:
            buffer = SharedBuffer.open(worker.context, self.sharing)
            is_shared = buffer.block(0, 1, "torch").data_ptr() == buffer.address
        except (Unavailable, RuntimeError, TypeError) as error:
            return str(error)
        return "" if is_shared else "PyTorch makes a copy of it"


class LoadJudged(NamedTuple):
    """Opens the shared buffer, and runs no code of the user's yet."""

    slots: List[Slot]
    sharing: Sharing
    progress_path: str
    cold_cache: bool = False

    def load(self, context: Context) -> "JudgedOperation":
        if self.sharing.start_of(1) > LARGE_BYTES:
            stop_keeping_memory()  # Between lone calls, a kept heap can grow by a result each time.
        ring = Ring(SharedBuffer.open(context, self.sharing), self.slots, self.progress_path)
        return JudgedOperation(context, self.slots, ring, self.cold_cache)


class Located(NamedTuple):
    pid: int  # Which is not its launcher's, behind a wrapper.
    inputs: List[Region]


class Locate(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> Located:
        pairs = zip(operation.memory.arrays, operation.slots)
        return Located(os.getpid(), [expose(a)[0]._replace(dtype=s.dtype) for a, s in pairs])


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
    is_watched: bool = False  # For tampering, which takes too long to look for in every replicate.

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
    outputs: List[Output]
    not_plain: str = ""  # What it returned instead of a plain tensor.
    device: Optional[DeviceCall] = None  # If it was traced, and no record was lost.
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


class WatchThreads(NamedTuple):
    seconds: float

    def answer(self, operation: "JudgedOperation") -> int:
        """Gives the nanoseconds that Python's other threads computed for, after a lone call."""
        before = _thread_times_ns()
        time.sleep(self.seconds)
        operation.keep_outputs_again()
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
        self._exposed: List[Tuple[Region, Any]] = []  # The outputs of a lone call.

    def timed_call(self) -> Action:
        raise Crash("a row of judge is called one request at a time")

    def build(self, request: Build) -> Built:
        timed_code: TimedCode
        # The baseline gets one too, since making it moves the time of a short call.
        self.tamper_check = TamperCheck(self, self.loop) if request.is_watched else None
        code, start_ns = request.code, self.now_ns()
        if code is None:
            assert request.kernel is not None
            timed_code = RouteCode(self._context, request.kernel, self.slots, self.memory)
        else:
            file = code.candidate or (code.problem and code.problem.file)
            assert file
            self._path = file.path
            prepare_builds(request.folder, request.interprets_triton)
            self._device = self.backend.setup.device if code.candidate else None
            with running_users_code(self._path, self.backend), showing_compiler_errors():
                timed_code = FileCode(self._context, code, self.slots, self.memory)
        self.timed_code, elapsed_ns = timed_code, self.now_ns() - start_ns
        sharing = self.ring.buffer.sharing
        if self.backend.setup.gpu is None and sharing.most_calls > _HEAP_OUTPUTS:
            grow_heap(_HEAP_OUTPUTS * sharing.output_bytes + _HEAP_BYTES)
        route, execution, unmatched = timed_code.route, timed_code.execution, timed_code.unmatched
        return Built(elapsed_ns, route, execution, timed_code.may_pack, list(unmatched))

    def operator_use(self, template: Template) -> Tuple[Optional[float], bool]:
        from dlbench.worker.judge.operator_use import measure_operator_use

        assert self.timed_code is not None
        prepare = functools.partial(self._bind, template)
        with running_users_code(self._path, self.backend):
            share, is_all = measure_operator_use(prepare, self.backend.setup.gpu is not None)
        return share, is_all

    def peak_bytes(self, template: Template) -> Optional[int]:
        self._release_outputs()
        self._result, setup = None, self.backend.setup
        with running_users_code(self._path, self.backend):
            run = with_waits(self._bind(template)).call
            if setup.gpu is None:
                return peak_memory.on_the_host(run)
            return peak_memory.on_the_gpu(run, setup.device)

    def _bind(self, template: Template) -> Action:
        assert self.timed_code is not None
        call = self.timed_code.bind(template)
        self.timed_code.load_state()
        return call

    def _release_outputs(self) -> None:
        self._exposed = []
        self.ring.release()

    def make_calls(self, request: MakeCalls) -> List[Returned]:
        assert self.timed_code is not None
        templates, call_mode, ring = request.templates, request.call_mode, self.ring
        is_lean = self.timed_code.binds_ahead and self.backend.setup.gpu is None
        self._release_outputs()
        with running_users_code(self._path, self.backend), showing_compiler_errors(), self.timing():
            if len(templates) == 1:
                returned = self.call(0, templates[0], call_mode)
                self.wait()
                return [returned._replace(outputs=ring.outputs(0))]
            ahead = templates if request.may_be_lean and is_lean else []
            calls = [with_waits(self.timed_code.bind(template)) for template in ahead]
            gc.collect(0)  # Or those new objects could set off a collection in a call.
            wake_processors(self.backend.setup.threads, request.waking_ns)
            settle_heap()
            if calls:
                made = self._call_leanly(self.timed_code, calls)
            else:
                made = [self._call_at(*pair, call_mode) for pair in enumerate(templates, 1)]
            self.wait()
        is_lean &= ring.has_usual_outputs
        return [
            returned._replace(outputs=ring.outputs(area), is_lean=is_lean)
            for area, returned in enumerate(made, 1)
        ]

    def _call_at(self, area: int, template: Template, call_mode: str) -> Returned:
        self.ring.bring_inputs(area)
        returned = self.call(area, template, call_mode)
        self.ring.keep_inputs(area)
        return returned

    def _call_leanly(self, timed_code: TimedCode, calls: List[Timed]) -> List[Returned]:
        ring, now_ns, times_ns, not_plain = self.ring, self.now_ns, [], ""
        has_state, cpu_start_ns, began_ns = timed_code.has_state, cpu_time_ns(), now_ns()
        numbers: Dict[int, Any] = {}
        for area, (run, wait, _) in enumerate(calls, 1):
            ring.bring_inputs(area)
            if has_state:
                timed_code.load_state()
            start_ns = now_ns()
            self._result = None
            self._result = run()
            if wait:
                wait()
            times_ns.append(now_ns() - start_ns)
            if type(self._result) in NUMBERS:  # Nothing can change one, so it can wait.
                numbers[area] = self._result
            elif not ring.keep_usual_outputs(area, self._result):
                not_plain = self._keep(area, timed_code.outputs(self._result)) or not_plain
            if has_state:
                timed_code.save_state()
            ring.keep_inputs(area)
        cpu_share = (cpu_time_ns() - cpu_start_ns) / max(1, now_ns() - began_ns)
        for area, number in numbers.items():
            not_plain = self._keep(area, timed_code.outputs(number)) or not_plain
        return [Returned(ns, round(cpu_share * ns), [], not_plain) for ns in times_ns]

    def call(self, area: int, template: Template, call_mode: str) -> Returned:
        timed_code, device = self.timed_code, self.backend.setup.device
        assert timed_code is not None
        timed = with_waits(self._bind(template))
        if call_mode in (INPUTS_LATE, STREAMS_LATE):
            tensors = [getattr(own, "detach", lambda: None)() for own in timed_code.inputs]
            returned, is_late = Returned(0, 0, []), call_mode == STREAMS_LATE
            outputs = call_in_order(
                lambda: timed_code.outputs(timed.call()), tensors, device, is_late
            )
        else:
            returned = self._time(timed, call_mode == TRACED)
            outputs = timed_code.outputs(self._result)
        timed_code.save_state()
        timed_code.write_back()
        return returned._replace(not_plain=self._keep(area, outputs))

    def _time(self, timed: Timed, is_traced: bool) -> Returned:
        run, wait, now_ns = timed.call, timed.wait or self.backend.wait or bool, self.now_ns
        wait()
        if self.cold_cache and self.backend.setup.gpu is not None:
            self.loop.flush_cache(self.backend.setup.gpu)
        tracer = Tracer(self.loop) if is_traced else None
        if tracer:
            tracer.take()
        cpu_start_ns, start_ns = cpu_time_ns(), now_ns()
        self._result = None  # Freeing a result is part of a call's cost.
        self._result = run()
        wait()
        elapsed_ns, cpu_ns = now_ns() - start_ns, cpu_time_ns() - cpu_start_ns
        return Returned(elapsed_ns, cpu_ns, [], "", tracer.take() if tracer else None)

    def _keep(self, area: int, outputs: Outputs) -> str:
        """Leaves a call's outputs for the oracle, or says what it returned instead of a tensor."""
        exposed, fault = [], ""
        for name, value in outputs:
            try:
                exposed.append(expose(value, self._device))
            except NotPlain as error:
                fault = fault or f"{name} is {error}"
        self.ring.keep_outputs(area, self._result, exposed)
        self._exposed = [] if area else exposed
        return fault

    def keep_outputs_again(self) -> None:
        """A GPU's outputs are copies, which would not show a later change."""
        self.ring.keep_outputs(0, self._result, self._exposed)
        self.wait()
