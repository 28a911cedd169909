"""Answers the coordinator's requests, one at a time, until the pipe closes."""

import contextlib
import gc
import importlib
import os
import platform
import socket
import sys
import traceback
from types import ModuleType
from typing import Any, Callable, Dict, List, NamedTuple, NoReturn, Optional, Sequence, Tuple

from dlbench import native
from dlbench.errors import Crash, Timeout, Unavailable, Unsupported, WrongResult
from dlbench.frameworks.backend import Settings
from dlbench.specs.settings import WorkerSetup
from dlbench.worker import opened_files, process, protocol, revision_imports
from dlbench.worker.operation import Context, Operation, Sample, SampleDevice


class Start(NamedTuple):
    """The first request, which Ready answers: import this framework."""

    protocol: int
    framework: str
    setup: WorkerSetup
    cpus: List[int]  # To be pinned to; empty for no pinning.
    native_directory: str
    imports: Sequence[str] = ()  # Slow ones besides, made while other workers start too.
    layout_seed: Optional[int] = None
    needless: Sequence[str] = ()  # Modules that the framework is to do without.


class Ready(NamedTuple):
    settings: Settings
    python: str
    cpus: List[int]
    timer: str
    resolution_ns: int
    floor_ns: float
    resident_bytes: int


class LoadCase(NamedTuple):
    """Fills a slot with the operation that `case.load(context)` gives."""

    slot: int
    case: Any

    def answer(self, worker: "Worker") -> None:
        process.shuffle_heap()
        with process.rare_collections():
            worker.slots[self.slot] = self.case.load(worker.context)


class ListImports(NamedTuple):
    """Asks a revision's worker what it has imported."""

    def answer(self, worker: "Worker") -> revision_imports.Imported:
        finder = revision_imports.finder()
        assert finder is not None
        return finder.imported(list(opened_files.OPENED))


class ListSources(NamedTuple):
    """Asks for the files of the code that it has loaded, and the folders that it looks in."""

    def answer(self, worker: "Worker") -> List[str]:
        modules = [vars(m) for m in list(sys.modules.values()) if isinstance(m, ModuleType)]
        files = [
            module["__file__"] for module in modules if isinstance(module.get("__file__"), str)
        ]
        libraries = [path for _, _, path in process.mapped_files() if ".so" in path]
        return sorted({*files, *libraries, *sys.path})


class Finished(KeyboardInterrupt):
    """Users' code takes it for Ctrl-C, and so tidies up."""


class Finish(NamedTuple):
    """Unwinds every request that has paused. The worker then ends, with no reply."""

    def answer(self, worker: "Worker") -> None:
        raise Finished


class StopTracing(NamedTuple):
    def answer(self, worker: "Worker") -> None:
        worker.context.loop.stop_tracing()


class Release(NamedTuple):
    slot: int

    def answer(self, worker: "Worker") -> None:
        worker.context.loop.stop_tracing()  # Its row may have failed while it was traced.
        if self.slot in worker.slots:
            worker.slots.pop(self.slot).close()
        gc.collect()
        worker.context.backend.release()
        process.return_freed_memory()


class Worker:
    def __init__(self, start: Start, pause: Callable[[object, Tuple[type, ...]], Any]) -> None:
        self.pause = pause
        if start.protocol != protocol.VERSION:
            raise Unavailable("dlbench was changed while it ran; start it again")
        loop = native.loop(start.native_directory)
        process.layout.seed(start.layout_seed)
        with process.rare_collections(), process.without(start.needless):
            module = importlib.import_module(f"dlbench.frameworks.{start.framework}.backend")
            for name in start.imports:
                importlib.import_module(name)
        # Pinned after the import, so that workers starting together do not queue for one core,
        # and before the first operation, which starts the thread pools.
        if start.cpus:
            process.pin(start.cpus)
        self.context = Context(start.framework, module.BACKEND(start.setup), loop)
        self.slots: Dict[int, Operation] = {}
        self._peak_is_known = False
        if revision_imports.finder():
            opened_files.watch()
        if hasattr(gc, "freeze"):
            gc.freeze()  # Makes the collection after each case skip the framework's own objects.

    def ready(self) -> Ready:
        _, backend, loop = self.context
        return Ready(
            Settings(*backend.settings()),
            python=platform.python_version(),
            cpus=sorted(os.sched_getaffinity(0)),
            timer=f"{loop.CLOCK} ({loop.BINDING})",
            resolution_ns=loop.resolution_ns(),
            floor_ns=native.floor_ns(loop),
            resident_bytes=process.memory_bytes("VmRSS") or 0,
        )

    def answer(self, request: Any, slot: Optional[int]) -> object:
        if slot is None:
            return request.answer(self)
        if isinstance(request, (Sample, SampleDevice)):
            if revision_imports.finder():
                process.shuffle_heap()
            return request.answer(self.slots[slot])
        if getattr(request, "is_timed", False):
            return request.answer(self.slots[slot])
        # Checking makes copies, so the peak of the timed calls is taken before each check.
        peak = process.memory_bytes("VmHWM") if self._peak_is_known else None
        for operation in self.slots.values():
            if (
                peak
                and operation.was_timed
                and (len(self.slots) == 1 or not operation.memory_is_a_result)
            ):
                operation.peak_resident_bytes = max(operation.peak_resident_bytes or 0, peak)
            operation.was_timed = False
        reply = request.answer(self.slots[slot])
        if not self.slots[slot].was_timed:
            self._peak_is_known = process.restart_peak_memory()
        return reply


def _failure(error: Exception, worker: Optional[Worker]) -> protocol.Failed:
    if isinstance(error, WrongResult):
        return protocol.Failed("wrong-result", str(error))
    if isinstance(error, (Unsupported, Unavailable, Timeout, Crash)):
        return protocol.Failed(type(error).__name__.lower(), str(error))
    traceback.print_exc()
    reason = f"{type(error).__name__}: {error}".rstrip(": ")
    if isinstance(error, MemoryError) or "bad_alloc" in reason:
        return protocol.Failed("out-of-memory", reason)
    if worker is None and isinstance(error, ImportError):
        return protocol.Failed("unavailable", reason)
    return protocol.Failed((worker and worker.context.backend.classify(error)) or "crash", reason)


class _Server:
    def __init__(self, descriptor: int) -> None:
        self._channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=descriptor)
        self._incoming = self._channel.makefile("rb")
        self._worker: Optional[Worker] = None

    def serve(self, until: Tuple[type, ...] = ()) -> Any:
        """Returns the first request of one of those types, unanswered."""
        while True:
            body = self._receive()
            try:
                request, slot = protocol.decode(body, may_import=True)
                if isinstance(request, until):
                    return request
                frame = protocol.encode(protocol.Answered(self._answer(request, slot)))
            except Exception as error:
                frame = protocol.encode(_failure(error, self._worker))
            self._send(frame)

    def pause(self, reply: object, until: Tuple[type, ...]) -> Any:
        """Answers a request from deep inside users' code, and serves others from there.

        The one that it returns is answered by the next pause, or by the paused request's end.
        """
        self._send(protocol.encode(protocol.Answered(reply)))
        return self.serve(until)

    def _answer(self, request: Any, slot: Optional[int]) -> object:
        if self._worker is None:
            self._worker = Worker(request, self.pause)
            return self._worker.ready()
        return self._worker.answer(request, slot)

    def _receive(self) -> bytes:
        try:
            prefix = self._incoming.read(protocol.LENGTH.size)
            if len(prefix) < protocol.LENGTH.size:
                _leave()
            return self._incoming.read(protocol.LENGTH.unpack(prefix)[0])
        except ConnectionError:
            _leave()

    def _send(self, frame: bytes) -> None:
        try:
            self._channel.sendall(frame)
        except ConnectionError:
            _leave()


def _leave() -> NoReturn:
    os._exit(0)  # Frameworks can hang or crash in their exit handlers.


def serve(descriptor: int) -> None:
    process.tie_to_parent()
    os.set_inheritable(descriptor, False)  # A child that held it would hide this process's death.
    with contextlib.suppress(Finished):
        _Server(descriptor).serve()
    _leave()
