"""An executor of one worker, which holds the case in a slot."""

import contextlib
import functools
import itertools
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.gpu_use import BURST_S, measure_gpu_use
from dlbench.engine.load import LoadMeter
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import Reply, Request
from dlbench.engine.workload import Executor, Samples, Workload
from dlbench.errors import InputError
from dlbench.results.records import GpuUse, Runtime
from dlbench.specs.settings import WorkerSetup
from dlbench.system.cuda import gpu_uuid, has_tf32
from dlbench.system.limits import most_threads
from dlbench.worker.operation import (
    Called,
    Context,
    DeviceSampled,
    Operation,
    Sample,
    Sampled,
    SampleDevice,
)
from dlbench.worker.revision_imports import Imported
from dlbench.worker.server import ListImports, LoadCase, Release, StopTracing

RELEASE_TIMEOUT_S = 60.0
_slots = itertools.count()
_most_threads = functools.cache(most_threads)

Own = TypeVar("Own", bound=Workload)
Held = TypeVar("Held", bound=Operation, covariant=True)


class Loader(Protocol[Held]):
    """The message that makes a kind's operation in a worker."""

    def load(self, context: Context, /) -> Held: ...


@functools.cache
def _missing_gpu(ordinal: int) -> str | None:
    try:
        gpu_uuid(ordinal)
    except InputError as error:
        return f"{error}; --device names another, or cpu"
    return None


def require_present(contestant: Contestant, setup: WorkerSetup) -> None:
    """Raises Failure with all that this machine lacks, and what to do about each."""
    lacks = [contestant.missing, None if setup.gpu is None else _missing_gpu(setup.gpu)]
    if setup.threads > (most := _most_threads()):
        asked = f"{setup.threads} threads were asked for"
        lacks.append(f"{asked}; this machine has {most}, so try --threads {most}")
    if any(lacks):
        raise Failure("unavailable", ". Also, ".join(filter(None, lacks)))


def one_worker(contestant: Contestant, setup: WorkerSetup, replicate: int) -> list[WorkerKey]:
    require_present(contestant, setup)
    if setup.tf32 and setup.gpu is None:
        raise Failure("unsupported", "TF32 exists on NVIDIA GPUs only")
    if setup.tf32 and setup.gpu is not None and not has_tf32(setup.gpu):
        raise Failure("unsupported", "TF32 needs a GPU of compute capability 8.0 or later")
    return [WorkerKey(contestant, setup, replicate)]


class WorkerExecutor(Executor, Generic[Own, Held]):
    """A subclass names the types of its workload and operation, and adds `prepare`, `verify`."""

    def __init__(self, workload: Own, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> None:
        self._workload, self._keys, worker = workload, keys, pool.worker(key := keys[0])
        self._process, self._pool, self._setup = worker.process, pool, key.setup
        self._gpu = None if key.local_gpu is None else pool.gpu(key.local_gpu)
        self._seed, self._slot = seed, next(_slots)
        facts = {**worker.ready._asdict(), **worker.ready.settings._asdict()}
        del facts["settings"], facts["resident_bytes"]
        self.runtime = Runtime(**{**facts, "warnings": [*facts["warnings"], *worker.warnings]})

    @property
    def alive(self) -> bool:
        return self._process.alive

    def read_back(self) -> Runtime:
        return self.runtime

    def processes(self) -> list[int]:
        """Gives the ids of all that do its work, or none if some are on another machine."""
        return [self._process.pid]

    def load_meter(self) -> LoadMeter:
        return LoadMeter(pids := self.processes(), self.runtime.cpus if pids else [])

    def imported(self, timeout_s: float) -> Imported:
        return self._process.ask(ListImports(), timeout_s)

    @property
    def _wants_result(self) -> bool:
        """Whether to keep this replicate's result. A second one shows if that is random."""
        return self._keys[0].contestant.revision is not None and self._keys[0].replicate < 2

    def _load(self, case: Loader[Held], timeout_s: float) -> None:
        self._process.ask(LoadCase(self._slot, case), timeout_s)

    def _ask(self, request: Request[Held, Reply], timeout_s: float) -> Reply:
        return self._process.ask(request, timeout_s, self._slot)

    def _require_setup(self, vendor_kernels_named: bool) -> None:
        """Refuses other threads than were asked for, and other vendor kernels if named."""
        setup, runtime = self._setup, self.runtime
        if runtime.threads not in (None, setup.threads):
            raise Failure(
                "unsupported", f"it runs {runtime.threads} threads when asked for {setup.threads}"
            )
        if vendor_kernels_named and runtime.vendor_kernels is (not setup.vendor_kernels):
            wanted = "on" if setup.vendor_kernels else "off"
            raise Failure("unsupported", f"this build cannot turn its vendor kernels {wanted}")

    def _require_as_asked(self, called: Called, dtype: str, execution: str | None) -> None:
        setup = self._setup
        self.runtime = replace(
            self.runtime,
            route=called.route,
            execution=called.execution,
            device=called.device,
            dtype="tf32" if setup.tf32 and called.dtype == "float32" else called.dtype,
        )
        if called.device != setup.device:
            raise Failure("wrong-result", f"it ran on {called.device} instead of {setup.device}")
        if self.runtime.dtype != dtype:
            raise Failure("wrong-result", f"its output is {called.dtype} instead of {dtype}")
        if execution not in (None, called.execution):
            raise Failure("unsupported", f"it ran as {called.execution} instead of {execution}")

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        return self._samples(self._ask(Sample(calls, blocks), timeout_s))

    def _samples(self, sampled: Sampled) -> Samples:
        wall_ns = [max(1, time) for time in sampled.wall_ns]
        return Samples(
            wall_ns,
            sampled.cpu_ns,
            sampled.phases_ns,
            self._gpu.monitor.throttling() if self._gpu else None,
            setup_ns=sampled.setup_ns,
        )

    def sample_device(self, method: str, calls: int, timeout_s: float) -> DeviceSampled:
        return self._ask(SampleDevice(method, calls), timeout_s)

    def end_device_time(self, timeout_s: float) -> str:
        self._process.ask(StopTracing(), timeout_s)
        return ""

    def gpu_clock_mhz(self) -> int | None:
        return self._gpu.monitor.sm_clock_mhz() if self._gpu else None

    def gpu_use(self, call_s: float, timeout_s: float) -> GpuUse | None:
        if self._gpu is None:
            return None
        calls = max(1, round(BURST_S / call_s))
        return measure_gpu_use(
            self._gpu.monitor,
            lambda: self.sample(calls, 1, timeout_s).wall_ns[0] / calls / 1e9,
            self._process.pid,
            own_processes=len(self._pool.residents_on(self._gpu)),
            cold_cache=self._is_cold(),
        )

    def _is_cold(self) -> bool:
        """Whether the GPU's cache is emptied before each call."""
        return False

    def close(self) -> None:
        with contextlib.suppress(Failure):  # The pool replaces a worker that has ended.
            self._process.ask(Release(self._slot), RELEASE_TIMEOUT_S)
        if self._keys[0].owner:
            self._process.kill()
