"""A team of one worker, which holds the case in a slot."""

import contextlib
import functools
import itertools

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.gpu_survey import BURST_S, survey_gpu
from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Failure, Samples, Seat
from dlbench.errors import InputError
from dlbench.results.records import GpuUse, Runtime
from dlbench.specs.settings import Setup
from dlbench.system.cuda import gpu_uuid
from dlbench.system.limits import most_threads
from dlbench.worker import protocol

_RELEASE_TIMEOUT_S = 60.0
_slots = itertools.count()


_most_threads = functools.cache(most_threads)


@functools.cache
def _missing_gpu(ordinal: int) -> str | None:
    try:
        gpu_uuid(ordinal)
    except InputError as error:
        return f"{error}; --device names another, or cpu"
    return None


def require_present(contestant: Contestant, setup: Setup) -> None:
    """Raises Failure with all that this machine lacks, and what to do about each."""
    lacks = [contestant.missing, None if setup.gpu is None else _missing_gpu(setup.gpu)]
    if setup.threads > (most := _most_threads()):
        asked = f"{setup.threads} threads were asked for"
        lacks.append(f"{asked}; this machine has {most}, so try --threads {most}")
    if any(lacks):
        raise Failure("unavailable", ". Also, ".join(filter(None, lacks)))


def one_seat(contestant: Contestant, setup: Setup, replicate: int) -> list[Seat]:
    require_present(contestant, setup)
    if setup.tf32 and setup.gpu is None:
        raise Failure("unsupported", "TF32 exists on NVIDIA GPUs only")
    return [Seat(contestant, setup, replicate)]


class WorkerTeam:
    """A subclass adds `prepare` and `verify`."""

    _cold_cache = False

    def __init__(self, pool: WorkerPool, seat: Seat, seed: int) -> None:
        worker = pool.worker(seat)
        self._process = worker.process
        self._pool = pool
        self._setup = seat.setup
        self._gpu = None if seat.local_gpu is None else pool.gpu(seat.local_gpu)
        self._seed = seed
        self._slot = next(_slots)
        facts = worker.ready._asdict()
        del facts["resident_bytes"]
        self.runtime = Runtime(**facts)

    @property
    def alive(self) -> bool:
        return self._process.alive

    def work_out(self, trial: int) -> None:
        pass

    def _require_setup(self, vendor_kernels_named: bool) -> None:
        """Unless they were named, a build without vendor kernels still runs."""
        setup, runtime = self._setup, self.runtime
        if runtime.threads not in (None, setup.threads):
            raise Failure(
                "unsupported", f"it runs {runtime.threads} threads when asked for {setup.threads}"
            )
        if vendor_kernels_named and runtime.vendor_kernels is (not setup.vendor_kernels):
            wanted = "on" if setup.vendor_kernels else "off"
            raise Failure("unsupported", f"this build cannot turn its vendor kernels {wanted}")

    def _read_back(self, called: protocol.Called, dtype: str, execution: str | None) -> None:
        setup = self._setup
        self.runtime = replace(
            self.runtime,
            route=called.route,
            execution=called.execution,
            usual_execution=called.usual_execution,
            device=called.device,
            dtype="tf32" if setup.tf32 and called.dtype == "float32" else called.dtype,
            parameters=called.parameters,
        )
        if called.device != setup.device:
            raise Failure("wrong-result", f"it ran on {called.device} instead of {setup.device}")
        if self.runtime.dtype != dtype:
            raise Failure("wrong-result", f"its output is {called.dtype} instead of {dtype}")
        if execution not in (None, called.execution):
            raise Failure("unsupported", f"it ran as {called.execution} instead of {execution}")

    def _throttling(self) -> list[str] | None:
        return self._gpu.monitor.throttling() if self._gpu else None

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        sampled, _ = self._process.ask(protocol.Sample(self._slot, calls, blocks), timeout_s)
        return Samples(
            [max(1, time) for time in sampled.wall_ns],
            sampled.cpu_ns,
            phases_ns=sampled.phases_ns or {},
            device_ns=sampled.device_ns,
            throttling=self._throttling(),
        )

    def survey(self, call_s: float, timeout_s: float) -> GpuUse | None:
        if self._gpu is None:
            return None
        calls = max(1, round(BURST_S / call_s))
        return survey_gpu(
            self._gpu.monitor,
            lambda: self.sample(calls, 1, timeout_s).wall_ns[0] / calls / 1e9,
            self._process.pid,
            own_processes=len(self._pool.residents_on(self._gpu)),
            cold_cache=self._cold_cache,
        )

    def close(self) -> None:
        with contextlib.suppress(Failure):  # The pool replaces a worker that has ended.
            self._process.ask(protocol.Release(self._slot), _RELEASE_TIMEOUT_S)
