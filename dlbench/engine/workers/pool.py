"""The resident workers. They outlive a case, so that a sweep pays for each import once.

Those that run users' code do not, since that may change anything in its process.
"""

import functools
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from dlbench import native
from dlbench.engine.contestants import Contestant
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.quiet import QuietWaiter
from dlbench.engine.workers.checkouts import Checkouts
from dlbench.engine.workers.fork_server import ForkServers
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.process import Reply, Request, WorkerProcess, ask_to_end, wait_for
from dlbench.engine.workers.scratch import Scratch
from dlbench.engine.workers.variables import worker_variables
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import WorkerSetup
from dlbench.system import limits
from dlbench.system.cuda import gpu_uuid
from dlbench.system.nvml import GpuMonitor
from dlbench.worker import protocol
from dlbench.worker.server import Finish, Ready, Start

IMPORT_TIMEOUT_S = 300.0
_TIDYING_S = 10.0
_MOST_FAILED_STARTS = 8
_MOST_RESIDENT = 128  # Each holds two of the 1,024 descriptors that a process usually has.


class Process(Protocol):
    """One worker process, or the ranks of one replicate."""

    @property
    def pid(self) -> int: ...

    @property
    def alive(self) -> bool: ...

    def check_alive(self) -> bool: ...

    def kill(self) -> None: ...

    def ask(
        self, request: Request[Any, Reply], timeout_s: float, slot: int | None = None
    ) -> Reply: ...


@dataclass(frozen=True)
class RunningWorker:
    process: Process
    ready: Ready
    warnings: list[str] = field(default_factory=list)


# Given a key that has a layout, and how long to wait for its hosts. Raises Failure.
StartRanks = Callable[[WorkerKey, float | None], RunningWorker]


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    monitor: GpuMonitor
    capacity_bytes: int | None  # What was free before any worker used it.


def _processes(key: WorkerKey) -> int:
    return key.layout.most_on_a_host if key.layout else 1


class WorkerPool:
    def __init__(
        self,
        cpus: Sequence[int],
        on_start: Callable[[], None] = lambda: None,
        fork: bool = False,
        note: Callable[[str], None] = lambda message: None,
        start_ranks: StartRanks | None = None,
        checkouts: Checkouts | None = None,
    ) -> None:
        """Makes an empty pool. Its workers may be pinned to `cpus`, which come best first."""
        self.starting_s = 0.0
        self.cpus = list(cpus)
        self._on_start = on_start
        self.quiet_waiter = QuietWaiter()
        self.note = note
        self._first_seed = secrets.randbits(31)
        self.fork_servers = ForkServers(fork, self._variables)
        self._start_ranks = start_ranks
        self.checkouts = checkouts or Checkouts()
        self.scratch = Scratch()
        self._guard = self.scratch.guard
        self._warn = functools.cache(lambda message: note(f"warning: {message}"))
        self._workers: dict[WorkerKey, RunningWorker] = {}  # The least recently used first.
        self._starting: dict[WorkerKey, tuple[WorkerProcess, float]] = {}
        self._opening: dict[WorkerKey, Ready] = {}  # Those of them that are at their session.
        self._failed_starts: dict[
            WorkerKey, Failure
        ] = {}  # Until the row that needs the worker asks.
        self._failures_in_a_row: Counter[tuple[Contestant, WorkerSetup]] = Counter()
        self._refusals: dict[tuple[Contestant, WorkerSetup], Failure] = {}
        self._resident_bytes: dict[str, int] = {}
        self._gpus: dict[int, Gpu] = {}

    def worker(self, key: WorkerKey) -> RunningWorker:
        """The worker that `ensure_started` started, or the Failure that it met."""
        if key in self._workers:
            return self._workers[key]
        failure = self._failed_starts.pop(key, None) or self._refusals[key.contestant, key.setup]
        raise Failure(failure.status, failure.reason)

    @property
    def keys(self) -> list[WorkerKey]:
        return list(filter(self._is_resident, self._workers))

    def idle_bytes(self, key: WorkerKey) -> int:
        name = key.contestant.framework
        each = self._resident_bytes.get(name) or find_framework(name).resident_bytes
        return each * _processes(key)

    def capacity_bytes(self) -> int:
        """The memory that there would be with no worker resident."""
        held = sum(self.idle_bytes(key) for key in self._workers if self._is_resident(key))
        # Half of an idle worker is the framework's files, which already count as available.
        return limits.free_memory_bytes() + held // 2

    def gpu(self, ordinal: int) -> Gpu:
        if ordinal not in self._gpus:
            monitor = GpuMonitor(gpu_uuid(ordinal))
            self._gpus[ordinal] = Gpu(ordinal, monitor, monitor.free_bytes())
        return self._gpus[ordinal]

    def residents_on(self, gpu: Gpu) -> list[WorkerKey]:
        keys = [key for key in self._workers if key.local_gpu == gpu.ordinal]
        return [key for key in keys if self._is_resident(key)]

    def make_room_on(self, gpu: Gpu, needed_bytes: int) -> None:
        """Ends the GPU's workers if what they keep could crowd out a replicate's tensors.

        An idle worker keeps its context, and TensorFlow keeps all that it ever allocated; only
        the end of the process returns those. Half of the GPU is left for workspaces.
        """
        free, capacity = gpu.monitor.free_bytes(), gpu.capacity_bytes
        if free is None or capacity is None or free - needed_bytes < capacity // 2:
            for key in self.residents_on(gpu):
                self._workers.pop(key).process.kill()

    def ensure_started(
        self,
        needed: Sequence[WorkerKey],
        later: Sequence[WorkerKey],
        spare_bytes: int,
        timeout_s: float | None = None,
    ) -> None:
        """Starts the `needed` workers, leaving `spare_bytes` free for their tensors.

        Those needed `later` start with them as far as memory allows, which keeps all cores busy.
        `timeout_s` limits the wait for hosts, and for ranks to find each other.
        """
        for key in self._workers.keys() - {*needed, *later}:
            if key.owner:  # It was started early, for a row that has failed since.
                self._workers.pop(key).process.kill()
        # The kernel may have killed an idle worker for another case's memory.
        self._workers = {key: w for key, w in self._workers.items() if w.process.check_alive()}
        for key in needed:
            if key in self._workers:
                self._workers[key] = self._workers.pop(key)
        missing = [key for key in dict.fromkeys(needed) if self._is_missing(key)]
        spare_bytes += sum(map(self.idle_bytes, missing))
        # Replicates are used in a cycle, so the one used last is the one needed last.
        evictable = sorted(set(self._workers) - set(needed), key=self._eviction_order(later))
        while evictable and (
            limits.free_memory_bytes() < spare_bytes
            or sum(map(_processes, [*self._workers, *missing])) > _MOST_RESIDENT
        ):
            self._stop([evictable.pop(0)])
        if not missing:
            return
        room = limits.free_memory_bytes() - spare_bytes
        for key in dict.fromkeys(key for key in later if not key.layout):
            room -= 2 * self.idle_bytes(key)
            fits = room > 0 and len(self._workers) + len(missing) < _MOST_RESIDENT
            if fits and key not in missing and self._is_missing(key) and key.setup.gpu is None:
                missing.append(key)
        began = time.monotonic()
        self._on_start()
        missing.sort(key=self.idle_bytes, reverse=True)
        self.fork_servers.keep_only([*self._workers, *needed, *later])
        self._start([key for key in missing if not key.layout])
        for key in missing:
            if key.layout:
                self._start_world(key, timeout_s)
        for key in set(missing) - set(needed):
            self._failed_starts.pop(key, None)  # It gets another try when it is needed.
        self.starting_s += time.monotonic() - began

    def stop_all(self) -> None:
        self._stop(list(self._workers))
        self.fork_servers.keep_only([])

    def _stop(self, keys: Sequence[WorkerKey]) -> None:
        processes = {key: self._workers.pop(key).process for key in keys}
        sessions = [
            cast(WorkerProcess, process) for key, process in processes.items() if key.session
        ]
        try:
            ask_to_end(sessions, Finish(), _TIDYING_S)
        finally:
            for process in processes.values():
                process.kill()

    def close(self) -> None:
        for process, _ in self._starting.values():
            process.kill()
        self.stop_all()
        self.fork_servers.close()
        self.scratch.close()

    def _layout_seed(self, key: WorkerKey) -> int:
        """Another for each run and replicate, and the same for the rows that are compared."""
        return self._first_seed + key.replicate

    def _variables(self, key: WorkerKey) -> dict[str, str]:
        hashing = {"PYTHONHASHSEED": str(self._layout_seed(key) % 2**32)}
        inherited = {**hashing, **os.environ, **self._guard.variables}
        if revision := key.contestant.revision:
            inherited |= self.checkouts.variables(revision)
        return worker_variables(key.contestant, key.setup, inherited, one_arena=bool(key.role))

    def _eviction_order(
        self, later: Sequence[WorkerKey]
    ) -> Callable[[WorkerKey], tuple[bool, int]]:
        recency = {key: position for position, key in enumerate(self._workers)}
        return lambda key: (key in later, -recency[key])

    def _is_resident(self, key: WorkerKey) -> bool:
        return key in self._workers and self._workers[key].process.alive

    def _is_missing(self, key: WorkerKey) -> bool:
        return not (key in self._workers or key in self._failed_starts or self._is_refused(key))

    def _is_refused(self, key: WorkerKey) -> bool:
        return not key.layout and (key.contestant, key.setup) in self._refusals

    def _start(self, queue: list[WorkerKey]) -> None:
        at_once, servers = limits.most_threads(), self.fork_servers
        while queue or self._starting:
            while len(self._starting) + len(servers.importing) < at_once:
                # Servers first, since workers wait for them. The others fill the idle cores.
                if key := next(filter(servers.is_absent, queue), None):
                    servers.start(key, IMPORT_TIMEOUT_S)
                elif key := next(
                    (waiting for waiting in queue if not servers.is_importing(waiting)), None
                ):
                    queue.remove(key)
                    self._attempt(self._launch, key)
                else:
                    break
            if pending := [*self._starting.values(), *servers.importing]:
                processes, deadlines = zip(*pending, strict=True)
                wait_for(list(processes), min(deadlines))
            servers.advance()
            for key in list(self._starting):
                self._attempt(self._collect, key)

    def _start_world(self, key: WorkerKey, timeout_s: float | None) -> None:
        assert self._start_ranks is not None
        try:
            self._workers[key] = self._start_ranks(key, timeout_s)
            for message in self._workers[key].warnings:
                self._warn(message)
        except Failure as failure:
            doing = "while starting, " if failure.status in ("crash", "timeout") else ""
            self._failed_starts[key] = Failure(failure.status, doing + failure.reason)

    def _attempt(self, step: Callable[[WorkerKey], None], key: WorkerKey) -> None:
        try:
            step(key)
        except Failure as failure:
            if key in self._starting:
                self._starting.pop(key)[0].kill()
            if failure.status == "crash" and self._opening.pop(key, None) is None:
                failure = Failure("crash", f"while starting, {failure.reason}")
            self._failed_starts[key] = failure
            kind = (key.contestant, key.setup)
            self._failures_in_a_row[kind] += 1
            # A crash may be an accident, but one that keeps coming would cost an import a case.
            settled = failure.status in ("unsupported", "unavailable")
            if settled or self._failures_in_a_row[kind] >= _MOST_FAILED_STARTS:
                self._refusals[kind] = failure

    def _launch(self, key: WorkerKey) -> None:
        if self._is_refused(key):
            return
        setup = key.setup
        # Every contestant gets the same processors, which also holds each to its thread count.
        pinned = setup.gpu is None and setup.threads < len(self.cpus)
        cpus = self.cpus[key.instance * setup.threads :][: setup.threads] if pinned else []
        start = Start(
            protocol.VERSION,
            key.contestant.framework,
            setup,
            cpus,
            native.directory(),
            key.imports,
            self._layout_seed(key),
            key.needless,
        )
        guard = self._guard if key.owner or key.session else None
        process = WorkerProcess(self.fork_servers.launch(key), guard)
        self._starting[key] = (process, awake_s() + IMPORT_TIMEOUT_S)
        process.send(start)

    def _collect(self, key: WorkerKey) -> None:
        process, deadline = self._starting[key]
        answered = process.advance()
        if answered and key.session and isinstance(answered.reply, Ready):
            self._opening[key] = answered.reply
            process.send(key.session)
        elif answered:
            ready: Ready = self._opening.pop(key, answered.reply)
            self._workers[key] = RunningWorker(process, ready)
            for message in ready.settings.warnings:
                self._warn(f"{key.contestant.label}: {message}")
            self._resident_bytes[key.contestant.framework] = ready.resident_bytes
            del self._starting[key]
            del self._failures_in_a_row[key.contestant, key.setup]
        elif awake_s() > deadline:
            raise Failure("timeout", f"the import did not finish in {IMPORT_TIMEOUT_S:g} s")
