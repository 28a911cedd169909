"""A kernel as the engine's workload: one worker, checked against the float64 reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dlbench.engine.contestants import Contestant
from dlbench.engine.pool import WorkerPool
from dlbench.engine.roofline import probe_roofline
from dlbench.engine.team import Failure, Seat, Verified
from dlbench.engine.worker_team import WorkerTeam, one_seat
from dlbench.reference.trial import Output, Trial, kernel_trial
from dlbench.results.records import Roofline, Work
from dlbench.specs.kernel import elements_touched, find_kernel, omitted
from dlbench.specs.settings import ITEM_BYTES, Job, Setup
from dlbench.worker import protocol

if TYPE_CHECKING:
    from dlbench.specs.kernel import Spec


@dataclass(frozen=True, slots=True)
class KernelWorkload:
    name: str
    spec: "Spec"
    job: Job
    setup: Setup
    vendor_kernels_named: bool = False  # By default, a build without them still runs.

    def work(self) -> Work:
        moved = elements_touched(self.spec, self.job) * ITEM_BYTES[self.job.dtype]
        flops, rate = self.spec.flops(self.job.backward), find_kernel(self.name).rate
        if self.job.weights_only:  # The input's gradient is taken as half of what gradients add.
            flops = (flops + self.spec.flops(False)) // 2
        # An absurd shape is refused later, by its size; its counts must still fit the file.
        if max(flops, moved) >= 2**63 or rate == "none":
            return Work()
        return Work(flops=flops, moved_bytes=moved, rate="bytes" if rate == "bytes" else "flops")

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        size, shortcut = self.work().moved_bytes or 0, find_kernel(self.name).shortcut
        return probe_roofline(self.setup, self.job.dtype, size, shortcut, cpus, again)

    def footprint_bytes(self) -> int:
        # The tensors, and the host copies through which they are loaded and read.
        item = ITEM_BYTES[self.job.dtype]
        per_element = max(item, 4) + (item if self.setup.gpu is None else 0)
        return elements_touched(self.spec, self.job) * per_element

    def reference_bytes(self) -> int:
        return find_kernel(self.name).reference_bytes(self.spec, self.job.backward)

    def gpu_bytes(self) -> int:
        return elements_touched(self.spec, self.job) * ITEM_BYTES[self.job.dtype]

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        kernel, job = find_kernel(self.name), self.job
        if job.pass_name not in kernel.passes:
            raise Failure("unsupported", f"{self.name} has no {job.pass_name} pass")
        if kernel.wide_only and ITEM_BYTES[job.dtype] < 4:
            raise Failure("unsupported", f"{self.name} stays in float32 under mixed precision")
        if job.cold_cache and self.setup.gpu is None:
            raise Failure("unsupported", "the cold cache is a GPU's L2")
        return one_seat(contestant, self.setup, replicate)

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "KernelTeam":
        return KernelTeam(self, pool, seats[0], seed)


class KernelTeam(WorkerTeam):
    def __init__(self, workload: KernelWorkload, pool: WorkerPool, seat: Seat, seed: int) -> None:
        super().__init__(pool, seat, seed)
        self._workload = workload
        self._cold_cache = workload.job.cold_cache

    def prepare(self, timeout_s: float) -> None:
        workload = self._workload
        self._require_setup(workload.vendor_kernels_named)
        request = protocol.Prepare(
            self._slot, workload.name, workload.spec._asdict(), list(workload.job)
        )
        self._process.ask(request, timeout_s)

    def work_out(self, trial: int) -> None:
        self._trial(trial)

    def _trial(self, trial: int) -> Trial:
        spec, job = self._workload.spec, self._workload.job
        try:
            whole = kernel_trial(spec, job.dtype, job.backward, self._seed, trial)
            return whole.without(omitted(spec, job))
        except MemoryError:
            raise Failure("out-of-memory", "its float64 reference does not fit in memory") from None

    def verify(self, trial: int, timeout_s: float) -> Verified:
        job, current = self._workload.job, self._trial(trial)
        tensors = {f"input/{name}": values.pool for name, values in current.values.items()}
        for name, expected in current.expected.items():
            for axis, indices in enumerate(expected.selection):
                if indices is not None:
                    tensors[f"select/{name}/{axis}"] = indices
        request = protocol.Verify(self._slot, list(current.expected))
        called, arrays = self._process.ask(request, timeout_s, tensors)
        self._read_back(called, job.dtype, job.execution)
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
