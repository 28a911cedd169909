"""Answers the coordinator's requests, one at a time, until the pipe closes."""

import gc
import importlib
import os
import platform
import socket
import traceback
from typing import Any, Dict, Optional, Set

from dlbench import native
from dlbench.errors import Crash, Timeout, Unavailable, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.frameworks.collective import Membership
from dlbench.specs.settings import Setup
from dlbench.worker import process, protocol
from dlbench.worker.operation import Operation, Reply
from dlbench.worker.protocol import Tensors
from dlbench.worker.ranks import Joining

# The request that fills a slot, and what it puts there.
_OPERATIONS = {
    protocol.Prepare: ("dlbench.worker.kernel_operation", "KernelOperation"),
    protocol.Build: ("dlbench.worker.model_operation", "ModelOperation"),
    protocol.Script: ("dlbench.worker.script_operation", "ScriptOperation"),
    protocol.Serve: ("dlbench.worker.transfer_operation", "ServerOperation"),
    protocol.Dial: ("dlbench.worker.transfer_operation", "ClientOperation"),
    protocol.Reduce: ("dlbench.worker.sum_operation", "SumOperation"),
}


class Worker:
    def __init__(self, start: protocol.Start) -> None:
        if start.protocol != protocol.VERSION:
            raise Unavailable("dlbench was changed while it ran; start it again")
        self._framework = start.framework
        self._loop = native.loop(start.native_directory)
        module = importlib.import_module(f"dlbench.frameworks.{start.framework}.backend")
        # Pinned after the import, so that workers starting together do not queue for one core,
        # and before the first operation, which starts the thread pools.
        if start.cpus:
            process.pin(start.cpus)
        self.backend: Backend = module.BACKEND(Setup(*start.setup))
        self._slots: Dict[int, Operation] = {}
        self._peak_is_known = False
        self._sampled: Set[int] = set()  # The slots timed since the peak was last restarted.
        if hasattr(gc, "freeze"):
            gc.freeze()  # Makes the collection after each case skip the framework's own objects.

    def ready(self) -> protocol.Ready:
        return protocol.Ready(
            *self.backend.settings(),
            python=platform.python_version(),
            cpus=sorted(os.sched_getaffinity(0)),
            timer=f"{self._loop.CLOCK} ({self._loop.BINDING})",
            resolution_ns=self._loop.resolution_ns(),
            floor_ns=native.floor_ns(self._loop),
            resident_bytes=process.memory_bytes("VmRSS") or 0,
        )

    def answer(self, request: Any, tensors: Tensors) -> Reply:
        if isinstance(request, protocol.Sample):
            self._sampled.add(request.slot)
            return self._slots[request.slot].sample(request), {}
        if type(request) in _OPERATIONS:
            module, name = _OPERATIONS[type(request)]
            kind = getattr(importlib.import_module(module), name)
            self._slots[request.slot] = kind(self.backend, self._loop, self._framework, request)
        elif isinstance(request, protocol.Reserve):
            self._joining = Joining(request.address)
            return self._joining.ports, {}
        elif isinstance(request, protocol.Join):
            membership = Membership(*request.membership)
            self.backend.collective = self._joining.join(self.backend, self._framework, membership)
            return protocol.Joined(self.backend.collective.kind), {}
        elif isinstance(request, protocol.Release):
            if request.slot in self._slots:
                self._slots.pop(request.slot).close()
            self._sampled.discard(request.slot)
            gc.collect()
            self.backend.release()
            process.return_freed_memory()
        else:
            return self._check(request, tensors)
        return protocol.Done(), {}

    def _check(self, request: Any, tensors: Tensors) -> Reply:
        # Checking makes copies, so the peak of the timed calls is taken before each check.
        peak = process.memory_bytes("VmHWM") if self._peak_is_known else None
        for operation in map(self._slots.__getitem__, self._sampled if peak else ()):
            if len(self._slots) == 1 or not operation.memory_is_a_result:
                operation.peak_resident_bytes = max(operation.peak_resident_bytes or 0, peak or 0)
        self._sampled = {request.slot} if isinstance(request, protocol.Train) else set()
        reply = self._slots[request.slot].answer(request, tensors)
        if not self._sampled:
            self._peak_is_known = process.restart_peak_memory()
        return reply


def _failure(error: Exception, worker: Optional[Worker]) -> protocol.Failed:
    if isinstance(error, (Unsupported, Unavailable, Timeout, Crash)):
        return protocol.Failed(type(error).__name__.lower(), str(error))
    traceback.print_exc()
    reason = f"{type(error).__name__}: {error}".rstrip(": ")
    if isinstance(error, MemoryError) or "bad_alloc" in reason:
        return protocol.Failed("out-of-memory", reason)
    if worker is None and isinstance(error, ImportError):
        return protocol.Failed("unavailable", reason)
    return protocol.Failed((worker and worker.backend.classify(error)) or "crash", reason)


def serve(descriptor: int) -> None:
    process.tie_to_parent()
    os.set_inheritable(descriptor, False)  # A child that held it would hide this process's death.
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=descriptor)
    incoming = channel.makefile("rb")
    worker: Optional[Worker] = None
    try:
        while True:
            prefix = incoming.read(protocol.LENGTH.size)
            if len(prefix) < protocol.LENGTH.size:
                break
            try:
                request, tensors = protocol.decode(incoming.read(protocol.LENGTH.unpack(prefix)[0]))
                if worker is None:
                    worker = Worker(request)
                    frame = protocol.encode(worker.ready())
                else:
                    frame = protocol.encode(*worker.answer(request, tensors))
            except Exception as error:
                frame = protocol.encode(_failure(error, worker))
            channel.sendall(frame)
    except ConnectionError:
        pass
    os._exit(0)  # Frameworks can hang or crash in their exit handlers.
