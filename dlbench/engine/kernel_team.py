"""A kernel as the engine's workload: one worker, checked against the float64 reference."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dlbench import native
from dlbench.engine.contestants import Contestant
from dlbench.engine.gpu_survey import BURST_S, survey_gpu
from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Failure, Samples, Seat, Verified
from dlbench.reference.trial import Output, kernel_trial
from dlbench.results.records import GpuUse, Roofline, Runtime, Work
from dlbench.specs.kernel import elements_touched, find_kernel
from dlbench.specs.settings import ITEM_BYTES, Job, Setup
from dlbench.system import probes
from dlbench.system.limits import most_threads
from dlbench.worker import protocol

if TYPE_CHECKING:
    from dlbench.specs.kernel import Spec

_RELEASE_TIMEOUT_S = 60.0
_HEADROOM = 3  # Over the probed peak, which a noisy moment or a wider unit may leave too low.
_slots = itertools.count()


@dataclass(frozen=True, slots=True)
class KernelWorkload:
    name: str
    spec: "Spec"
    job: Job
    setup: Setup
    vendor_kernels_named: bool = False  # By default, a build without them still runs.

    def work(self) -> Work:
        moved = elements_touched(self.spec, self.job.backward) * ITEM_BYTES[self.job.dtype]
        flops = self.spec.flops(self.job.backward)
        # An absurd shape is refused later, by its size; its counts must still fit the file.
        if max(flops, moved) >= 2**63:
            return Work()
        by_bytes = find_kernel(self.name).rate == "bytes"
        return Work(flops=flops, moved_bytes=moved, rate="bytes" if by_bytes else "flops")

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        if self.setup.gpu is not None:
            return None
        own, dtype = tuple(cpus[: self.setup.threads]), self.job.dtype
        peak, gain = probes.peak_flop_per_s(own, dtype, again), probes.special_gain(dtype)
        return Roofline(
            instruction_set=native.bound().instruction_set(),
            flop_per_s=peak if gain == 1 else None,
            bytes_per_s=probes.bandwidth_bytes_per_s(own, self.work().moved_bytes or 0),
            impossible_flop_per_s=_HEADROOM * peak * gain * find_kernel(self.name).shortcut,
        )

    def footprint_bytes(self) -> int:
        # The tensors, and the host copies through which they are loaded and read.
        item = ITEM_BYTES[self.job.dtype]
        per_element = max(item, 4) + (item if self.setup.gpu is None else 0)
        return elements_touched(self.spec, self.job.backward) * per_element

    def reference_bytes(self) -> int:
        return find_kernel(self.name).reference_bytes(self.spec, self.job.backward)

    def gpu_bytes(self) -> int:
        return elements_touched(self.spec, self.job.backward) * ITEM_BYTES[self.job.dtype]

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        if self.setup.threads > (most := most_threads()):
            asked = self.setup.threads
            raise Failure("unavailable", f"{asked} threads were asked for; this machine has {most}")
        if self.setup.tf32 and self.setup.gpu is None:
            raise Failure("unsupported", "TF32 exists on NVIDIA GPUs only")
        if self.job.cold_cache and self.setup.gpu is None:
            raise Failure("unsupported", "the cold cache is a GPU's L2")
        return [Seat(contestant, self.setup, replicate)]

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "KernelTeam":
        return KernelTeam(self, pool, seats[0], seed)


class KernelTeam:
    def __init__(self, workload: KernelWorkload, pool: WorkerPool, seat: Seat, seed: int) -> None:
        worker = pool.worker(seat)
        self._workload = workload
        self._process = worker.process
        self._pool = pool
        self._gpu = None if seat.setup.gpu is None else pool.gpu(seat.setup.gpu)
        self._seed = seed
        self._slot = next(_slots)
        facts = worker.ready._asdict()
        del facts["resident_bytes"]
        self.runtime = Runtime(**facts)

    @property
    def alive(self) -> bool:
        return self._process.alive

    def prepare(self, timeout_s: float) -> None:
        workload, setup = self._workload, self._workload.setup
        if self.runtime.threads not in (None, setup.threads):
            actual = self.runtime.threads
            raise Failure("unsupported", f"it runs {actual} threads when asked for {setup.threads}")
        if workload.vendor_kernels_named and self.runtime.vendor_kernels is (
            not setup.vendor_kernels
        ):
            wanted = "on" if setup.vendor_kernels else "off"
            raise Failure("unsupported", f"this build cannot turn its vendor kernels {wanted}")
        request = protocol.Prepare(
            self._slot, workload.name, workload.spec._asdict(), list(workload.job)
        )
        self._process.ask(request, timeout_s)

    def verify(self, trial: int, timeout_s: float) -> Verified:
        job = self._workload.job
        try:
            current = kernel_trial(self._workload.spec, job.dtype, job.backward, self._seed, trial)
        except MemoryError:
            raise Failure("out-of-memory", "its float64 reference does not fit in memory") from None
        tensors = {f"input/{name}": values.pool for name, values in current.values.items()}
        for name, expected in current.expected.items():
            for axis, indices in enumerate(expected.selection):
                if indices is not None:
                    tensors[f"select/{name}/{axis}"] = indices
        request = protocol.Verify(self._slot, list(current.expected))
        called, arrays = self._process.ask(request, timeout_s, tensors)
        self._read_back(called)
        judgement = current.judge(
            {
                name: Output(array, tuple(called.shapes[name]), called.finite[name])
                for name, array in arrays.items()
            }
        )
        if judgement.fault:
            when = "it was right at first, but on new inputs (a cached result?) " if trial else ""
            raise Failure("wrong-result", when + judgement.fault, judgement.error)
        return Verified(called.elapsed_ns, judgement.error, called.peak_resident_bytes)

    def _read_back(self, called: protocol.Called) -> None:
        job, setup = self._workload.job, self._workload.setup
        self.runtime = replace(
            self.runtime,
            route=called.route,
            execution=called.execution,
            device=called.device,
            dtype="tf32" if setup.tf32 and called.dtype == "float32" else called.dtype,
        )
        if called.device != setup.device:
            raise Failure("wrong-result", f"it ran on {called.device} instead of {setup.device}")
        if called.dtype != job.storage:
            raise Failure("wrong-result", f"its output is {called.dtype} instead of {job.storage}")
        if job.execution not in (None, called.execution):
            raise Failure("unsupported", f"it ran as {called.execution} instead of {job.execution}")

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        sampled, _ = self._process.ask(protocol.Sample(self._slot, calls, blocks), timeout_s)
        return Samples(
            [max(1, time) for time in sampled.wall_ns],
            sampled.cpu_ns,
            device_ns=sampled.device_ns,
            throttling=self._gpu.monitor.throttling() if self._gpu else None,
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
            cold_cache=self._workload.job.cold_cache,
        )

    def close(self) -> None:
        with contextlib.suppress(Failure):  # The pool replaces a worker that has ended.
            self._process.ask(protocol.Release(self._slot), _RELEASE_TIMEOUT_S)
