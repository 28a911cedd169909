"""The resident workers. They outlive a case, so that a sweep pays for each import once."""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dlbench import native
from dlbench.engine.cluster.launching import Hosts
from dlbench.engine.cluster.placement import place_ranks
from dlbench.engine.cluster.world import World
from dlbench.engine.contestants import Contestant
from dlbench.engine.parents import Parents
from dlbench.engine.process import WorkerProcess, wait_for
from dlbench.engine.quiet import Lookout
from dlbench.engine.team import Failure, Seat
from dlbench.engine.variables import worker_variables
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import Setup
from dlbench.system import limits
from dlbench.system.cuda import gpu_uuid
from dlbench.system.nvml import GpuMonitor
from dlbench.worker import protocol

_IMPORT_TIMEOUT_S = 300.0
_MOST_FAILED_STARTS = 8
_MOST_RESIDENT = 128  # Each holds two of the 1,024 descriptors that a process usually has.
_JOIN_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Worker:
    process: WorkerProcess | World
    ready: protocol.Ready
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    monitor: GpuMonitor
    capacity_bytes: int | None  # What was free before any worker used it.


def _variables(seat: Seat) -> dict[str, str]:
    return worker_variables(seat.contestant, seat.setup, os.environ, one_arena=bool(seat.role))


def _processes(seat: Seat) -> int:
    return seat.layout.most_on_a_host if seat.layout else 1


class WorkerPool:
    def __init__(
        self,
        cpus: Sequence[int],
        on_start: Callable[[], None] = lambda: None,
        fork: bool = False,
        note: Callable[[str], None] = lambda message: None,
    ) -> None:
        """`cpus` are the processors that workers may be pinned to, best first."""
        self.starting_s = 0.0
        self.cpus = list(cpus)
        self._on_start = on_start
        self.lookout = Lookout()
        self.parents = Parents(fork, _variables)
        self.hosts = Hosts(cpus)
        self._warn = functools.cache(lambda message: note(f"warning: {message}"))
        self._workers: dict[Seat, Worker] = {}  # The least recently used first.
        self._starting: dict[Seat, tuple[WorkerProcess, float]] = {}
        self._failed_starts: dict[Seat, Failure] = {}  # Until the row that needs the seat asks.
        self._failures_in_a_row: Counter[tuple[Contestant, Setup]] = Counter()
        self._refusals: dict[tuple[Contestant, Setup], Failure] = {}
        self._resident_bytes: dict[str, int] = {}
        self._gpus: dict[int, Gpu] = {}

    def worker(self, seat: Seat) -> Worker:
        """The worker that `seat_all` started, or the Failure that it met."""
        if seat in self._workers:
            return self._workers[seat]
        failure = self._failed_starts.pop(seat, None) or self._refusals[seat.contestant, seat.setup]
        raise Failure(failure.status, failure.reason)

    def idle_bytes(self, seat: Seat) -> int:
        name = seat.contestant.framework
        each = self._resident_bytes.get(name) or find_framework(name).resident_bytes
        return each * _processes(seat)

    def capacity_bytes(self) -> int:
        """The memory that there would be with no worker resident."""
        held = sum(self.idle_bytes(seat) for seat in self._workers if self._is_resident(seat))
        # Half of an idle worker is the framework's files, which already count as available.
        return limits.free_memory_bytes() + held // 2

    def gpu(self, ordinal: int) -> Gpu:
        if ordinal not in self._gpus:
            monitor = GpuMonitor(gpu_uuid(ordinal))
            self._gpus[ordinal] = Gpu(ordinal, monitor, monitor.free_bytes())
        return self._gpus[ordinal]

    def residents_on(self, gpu: Gpu) -> list[Seat]:
        seats = [seat for seat in self._workers if seat.local_gpu == gpu.ordinal]
        return [seat for seat in seats if self._is_resident(seat)]

    def make_room_on(self, gpu: Gpu, needed_bytes: int) -> None:
        """Ends the GPU's workers if what they keep could crowd out a replicate's tensors.

        An idle worker keeps its context, and TensorFlow keeps all that it ever allocated; only
        the end of the process returns those. Half of the GPU is left for workspaces.
        """
        free, capacity = gpu.monitor.free_bytes(), gpu.capacity_bytes
        if free is None or capacity is None or free - needed_bytes < capacity // 2:
            for seat in self.residents_on(gpu):
                self._workers.pop(seat).process.kill()

    def seat_all(
        self,
        needed: Sequence[Seat],
        later: Sequence[Seat],
        spare_bytes: int,
        timeout_s: float | None = None,
    ) -> None:
        """Starts the `needed` workers, leaving `spare_bytes` free for their tensors.

        Those needed `later` start with them as far as memory allows, which keeps all cores busy.
        `timeout_s` limits the wait for hosts, and for ranks to find each other.
        """
        # The kernel may have killed an idle worker for another case's memory.
        self._workers = {seat: w for seat, w in self._workers.items() if w.process.check_alive()}
        for seat in needed:
            if seat in self._workers:
                self._workers[seat] = self._workers.pop(seat)
        missing = [seat for seat in dict.fromkeys(needed) if self._is_missing(seat)]
        spare_bytes += sum(map(self.idle_bytes, missing))
        # Replicates are used in a cycle, so the one used last is the one needed last.
        evictable = sorted(set(self._workers) - set(needed), key=self._eviction_order(later))
        while evictable and (
            limits.free_memory_bytes() < spare_bytes
            or sum(map(_processes, [*self._workers, *missing])) > _MOST_RESIDENT
        ):
            self._workers.pop(evictable.pop(0)).process.kill()
        if not missing:
            return
        room = limits.free_memory_bytes() - spare_bytes
        for seat in dict.fromkeys(seat for seat in later if not seat.layout):
            room -= 2 * self.idle_bytes(seat)
            fits = room > 0 and len(self._workers) + len(missing) < _MOST_RESIDENT
            if fits and seat not in missing and self._is_missing(seat) and seat.setup.gpu is None:
                missing.append(seat)
        began = time.monotonic()
        self._on_start()
        missing.sort(key=self.idle_bytes, reverse=True)
        self.parents.keep_only([*self._workers, *needed, *later])
        self.parents.start(missing, _IMPORT_TIMEOUT_S)
        self._start([seat for seat in missing if not seat.layout])
        for seat in missing:
            if seat.layout:
                self._start_world(seat, timeout_s)
        for seat in set(missing) - set(needed):
            self._failed_starts.pop(seat, None)  # It gets another try when it is needed.
        self.starting_s += time.monotonic() - began

    def dismiss_all(self) -> None:
        while self._workers:
            self._workers.popitem()[1].process.kill()
        self.parents.keep_only([])

    def close(self) -> None:
        for process, _ in self._starting.values():
            process.kill()
        self.dismiss_all()
        self.hosts.close()

    def _eviction_order(self, later: Sequence[Seat]) -> Callable[[Seat], tuple[bool, int]]:
        recency = {seat: position for position, seat in enumerate(self._workers)}
        return lambda seat: (seat in later, -recency[seat])

    def _is_resident(self, seat: Seat) -> bool:
        return seat in self._workers and self._workers[seat].process.alive

    def _is_missing(self, seat: Seat) -> bool:
        return not (seat in self._workers or seat in self._failed_starts or self._is_refused(seat))

    def _is_refused(self, seat: Seat) -> bool:
        return not seat.layout and (seat.contestant, seat.setup) in self._refusals

    def _start(self, queue: list[Seat]) -> None:
        at_once = limits.most_threads()
        while queue or self._starting:
            while queue and len(self._starting) < at_once:
                self._attempt(self._launch, queue.pop(0))
            if self._starting:
                processes, deadlines = zip(*self._starting.values(), strict=True)
                wait_for(list(processes), min(deadlines))
            for seat in list(self._starting):
                self._attempt(self._collect, seat)

    def _start_world(self, seat: Seat, timeout_s: float | None) -> None:
        assert seat.layout is not None
        world = None
        try:
            places = place_ranks(self.hosts.reach(seat.layout, timeout_s), seat.layout, seat.setup)
            world = World(seat.contestant, places)
            world.start(_IMPORT_TIMEOUT_S, timeout_s or _JOIN_TIMEOUT_S)
            self._workers[seat] = Worker(world, world.ready[0], world.warnings())
            for message in self._workers[seat].warnings:
                self._warn(message)
        except Failure as failure:
            doing = "while starting, " * (failure.status in ("crash", "timeout"))
            self._failed_starts[seat] = Failure(failure.status, doing + failure.reason)
        finally:
            if world and seat not in self._workers:
                world.kill()

    def _attempt(self, step: Callable[[Seat], None], seat: Seat) -> None:
        try:
            step(seat)
        except Failure as failure:
            if seat in self._starting:
                self._starting.pop(seat)[0].kill()
            if failure.status == "crash":
                failure = Failure("crash", f"while starting, {failure.reason}")
            self._failed_starts[seat] = failure
            kind = (seat.contestant, seat.setup)
            self._failures_in_a_row[kind] += 1
            # A crash may be an accident, but one that keeps coming would cost an import a case.
            settled = failure.status in ("unsupported", "unavailable")
            if settled or self._failures_in_a_row[kind] >= _MOST_FAILED_STARTS:
                self._refusals[kind] = failure

    def _launch(self, seat: Seat) -> None:
        if self._is_refused(seat):
            return
        setup = seat.setup
        # Every contestant gets the same processors, which also holds each to its thread count.
        pinned = setup.gpu is None and setup.threads < len(self.cpus)
        cpus = self.cpus[: setup.threads] if pinned else []
        start = protocol.Start(
            protocol.VERSION, seat.contestant.framework, list(setup), cpus, native.directory()
        )
        process = WorkerProcess(self.parents.launch(seat))
        self._starting[seat] = (process, time.monotonic() + _IMPORT_TIMEOUT_S)
        process.send(start)

    def _collect(self, seat: Seat) -> None:
        process, deadline = self._starting[seat]
        if reply := process.advance():
            self._workers[seat] = Worker(process, reply[0])
            for message in reply[0].warnings:
                self._warn(f"{seat.contestant.label}: {message}")
            self._resident_bytes[seat.contestant.framework] = reply[0].resident_bytes
            del self._starting[seat]
            del self._failures_in_a_row[seat.contestant, seat.setup]
        elif time.monotonic() > deadline:
            raise Failure("timeout", f"the import did not finish in {_IMPORT_TIMEOUT_S:g} s")
