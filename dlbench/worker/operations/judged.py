"""A row of `judge`, called once for each request.

The coordinator writes each call's inputs into the buffers, and reads its outputs, while this
process is stopped. So nothing here knows the next inputs, the answers, or which calls are checked.
"""

import contextlib
import os
import threading
import time
from typing import Any, Dict, List, NamedTuple, Optional

from dlbench.errors import Crash
from dlbench.specs.judging import Region, Slot, Template
from dlbench.worker.device_time import DeviceCall, NoDeviceTime, Tracer
from dlbench.worker.judging.building import prepare_builds, showing_compiler_errors
from dlbench.worker.judging.seal import Seal
from dlbench.worker.judging.streams import Outputs, call_in_order
from dlbench.worker.judging.subjects import Code, CodeSubject, Subject
from dlbench.worker.judging.tensors import NotPlain, empty, expose
from dlbench.worker.operation import Action, Context, Operation, cpu_time_ns
from dlbench.worker.operations.judged_route import RouteSubject
from dlbench.worker.operations.kernel import LoadKernel
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code
from dlbench.worker.waiting import with_waits

TRACED, IN_ORDER = "traced", "in order"  # Manners of calling on a GPU, beside the usual one.


class LoadJudged(NamedTuple):
    """It makes the buffers, and runs no code of the user's yet."""

    slots: List[Slot]

    def load(self, context: Context) -> "JudgedOperation":
        return JudgedOperation(context, self.slots)


class Buffers(NamedTuple):
    pid: int
    regions: List[Region]


class Locate(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> Buffers:
        pairs = zip(operation.buffers, operation.slots)
        return Buffers(os.getpid(), [Region.of(buffer, slot.dtype) for buffer, slot in pairs])


class Built(NamedTuple):
    elapsed_ns: int
    route: str
    execution: str
    weights_differed: bool


class Build(NamedTuple):
    code: Optional[Code]
    kernel: Optional[LoadKernel] = None  # In place of the code.
    folder: str = ""  # For a candidate's extensions.
    interprets_triton: bool = False

    def answer(self, operation: "JudgedOperation") -> Built:
        return operation.build(self)


class Returned(NamedTuple):
    elapsed_ns: int
    cpu_ns: int
    outputs: List[Region]
    not_plain: str = ""  # What it returned instead of a plain tensor.
    device: Optional[DeviceCall] = None  # If it was traced, and no record was lost.


class CallOnce(NamedTuple):
    """For the worker, so that the server does no more than call it."""

    slot: int
    template: Template
    manner: str = ""

    def answer(self, worker: Worker) -> Returned:
        operation = worker.slots[self.slot]
        assert isinstance(operation, JudgedOperation)
        return operation.call(self.template, self.manner)


class StartTracing(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> str:
        """Why it cannot, if so."""
        try:
            Tracer(operation.loop)
        except NoDeviceTime as error:
            return str(error)
        return ""


class WriteBack(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> None:
        assert operation.subject is not None
        operation.subject.write_back()


class Linger(NamedTuple):
    seconds: float

    def answer(self, operation: "JudgedOperation") -> int:
        """The nanoseconds that Python's other threads computed for, meanwhile."""
        before = _thread_times_ns()
        time.sleep(self.seconds)
        return sum(own - before.get(thread, 0) for thread, own in _thread_times_ns().items())


class CheckSeal(NamedTuple):
    def answer(self, operation: "JudgedOperation") -> Optional[str]:
        return operation.seal.broken() if operation.seal else None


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

    def __init__(self, context: Context, slots: List[Slot]) -> None:
        super().__init__(context)
        self._context, self.slots, self.buffers = context, slots, list(map(empty, slots))
        self.now_ns = self.loop.now_ns
        self.subject: Optional[Subject] = None
        self.seal: Optional[Seal] = None
        self._path = ""
        self._device: Optional[str] = None  # Where a candidate's outputs must be.
        self._result: Any = None
        self._hosts: List[Any] = []

    def timed_call(self) -> Action:
        raise Crash("a row of judge is called one request at a time")

    def build(self, request: Build) -> Built:
        code, start_ns = request.code, self.now_ns()
        subject: Subject
        if code is None:
            assert request.kernel is not None
            subject = RouteSubject(self._context, request.kernel, self.slots, self.buffers)
        else:
            file = code.candidate or (code.problem and code.problem.file)
            assert file
            self._path = file.path
            prepare_builds(request.folder, request.interprets_triton)
            if code.candidate:
                self._device, self.seal = self.backend.setup.device, Seal(self, self.loop)
            with running_users_code(self._path, self.backend), showing_compiler_errors():
                subject = CodeSubject(self._context, code, self.slots, self.buffers)
        self.subject, elapsed_ns = subject, self.now_ns() - start_ns
        return Built(elapsed_ns, subject.route, subject.execution, subject.weights_differed)

    def call(self, template: Template, manner: str) -> Returned:
        subject, now_ns = self.subject, self.now_ns
        assert subject is not None
        with running_users_code(self._path, self.backend), showing_compiler_errors(), self.timing():
            run, wait, _ = with_waits(subject.bind(template))
            if manner == IN_ORDER:
                device = self.backend.setup.device
                outputs = call_in_order(lambda: subject.outputs(run()), subject.inputs, device)
                return self._returned(Returned(0, 0, []), outputs)
            wait = wait or self.backend.wait or bool
            wait()
            tracer = Tracer(self.loop) if manner == TRACED else None
            if tracer:
                tracer.take()
            cpu_start_ns, start_ns = cpu_time_ns(), now_ns()
            self._result, self._hosts = None, []  # Freeing a result is part of a call's cost.
            self._result = run()
            wait()
            elapsed_ns, cpu_ns = now_ns() - start_ns, cpu_time_ns() - cpu_start_ns
            returned = Returned(elapsed_ns, cpu_ns, [], "", tracer.take() if tracer else None)
            return self._returned(returned, subject.outputs(self._result))

    def _returned(self, returned: Returned, outputs: Outputs) -> Returned:
        for name, value in outputs:
            try:
                region, host = expose(value, self._device)
            except NotPlain as error:
                return returned._replace(outputs=[], not_plain=f"{name} is {error}")
            returned.outputs.append(region)
            self._hosts.append(host)
        return returned
