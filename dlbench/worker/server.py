"""Answers the coordinator's requests, one at a time, until the pipe closes."""

import gc
import importlib
import os
import platform
import socket
import traceback
from typing import Any, Dict, List, Optional, Set, Tuple

import numpy as np

from dlbench import native
from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.specs.kernel import from_json
from dlbench.specs.settings import Job, Setup
from dlbench.specs.tensors import select
from dlbench.worker import process, protocol
from dlbench.worker.operation import KernelOperation
from dlbench.worker.protocol import Tensors
from dlbench.worker.sampling import take_turn

Reply = Tuple[Tuple[Any, ...], Tensors]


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
        self._slots: Dict[int, KernelOperation] = {}
        self._peak_is_known = False
        self._sampled: Set[int] = set()  # The slots timed since the peak was last restarted.
        self._peaks: Dict[int, int] = {}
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
            operation = self._slots[request.slot]
            self._sampled.add(request.slot)
            run, cold = operation.call().run, operation.job.cold_cache
            return take_turn(self._loop, self.backend, run, request, cold), {}
        if isinstance(request, protocol.Verify):
            reply = self._verify(request, tensors)
            self._peak_is_known = process.restart_peak_memory()
            return reply
        if isinstance(request, protocol.Prepare):
            spec, job = from_json(request.kernel, request.spec), Job(*request.job)
            operation = KernelOperation(self.backend, self._framework, request.kernel, spec, job)
            self._slots[request.slot] = operation
        else:
            self._slots.pop(request.slot, None)
            self._peaks.pop(request.slot, None)
            self._sampled.discard(request.slot)
            gc.collect()
            self.backend.release()
            process.return_freed_memory()
        return protocol.Done(), {}

    def _verify(self, request: protocol.Verify, tensors: Tensors) -> Reply:
        # Checking makes copies, so the peak of the timed calls is taken before each check.
        for slot in self._sampled if self._peak_is_known else ():
            self._peaks[slot] = max(self._peaks.get(slot, 0), process.memory_bytes("VmHWM") or 0)
        self._sampled.clear()
        operation, wait = self._slots[request.slot], self.backend.wait or (lambda: None)
        operation.load({key[6:]: pool for key, pool in tensors.items() if key[:6] == "input/"})
        wait()
        start = self._loop.now_ns()
        call = operation.call()
        result = call.run()
        wait()
        elapsed_ns = self._loop.now_ns() - start

        arrays, device, dtype = operation.read(result, request.outputs)
        arrays = {name: arrays[name] for name in request.outputs if name in arrays}
        called = protocol.Called(
            elapsed_ns,
            operation.route.name,
            call.execution(),
            device,
            dtype,
            shapes={name: list(array.shape) for name, array in arrays.items()},
            finite={name: bool(np.isfinite(array).all()) for name, array in arrays.items()},
            peak_resident_bytes=self._peaks.get(request.slot),
        )
        return called, {name: _selected(name, array, tensors) for name, array in arrays.items()}


def _selected(name: str, array: np.ndarray, tensors: Tensors) -> np.ndarray:
    selection: List[Optional[np.ndarray]] = [
        tensors.get(f"select/{name}/{axis}") for axis in range(array.ndim)
    ]
    try:
        return select(array, selection)
    except IndexError:
        return np.empty(0)  # The shape is wrong, and the coordinator will say so.


def _failure(error: Exception, worker: Optional[Worker]) -> protocol.Failed:
    if isinstance(error, (Unsupported, Unavailable)):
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
