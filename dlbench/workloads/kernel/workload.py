"""A kernel as the engine's workload: one worker, checked against the float64 reference."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.checking.kernels import KernelCheck
from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Kind, Sampling, Verified, Workload
from dlbench.errors import Unsupported
from dlbench.reference.kernel_check import kernel_check
from dlbench.reference.winograd import winograd_hint, without_inexact_winograd
from dlbench.results.records import Roofline, Work
from dlbench.specs.kernel import Spec, elements_touched, find_kernel, omitted
from dlbench.specs.settings import ITEM_BYTES, KernelJob, WorkerSetup
from dlbench.worker.operations.kernel import KernelOperation, LoadKernel, VerifyKernel
from dlbench.workloads.roofline import probe_roofline


@dataclass(frozen=True)
class KernelWorkload(Workload):
    kind = Kind("kernel", takes_revisions=True)
    sampling = Sampling(reloads=True)

    name: str
    spec: Spec
    job: KernelJob
    setup: WorkerSetup
    vendor_kernels_named: bool = False  # By default, a build without them still runs.

    def with_options(self, options: Mapping[str, str]) -> "KernelWorkload":
        if (dtype := options.get("dtype", self.job.dtype)) not in ITEM_BYTES:
            raise Unsupported(f"{dtype} is for your own models, and not for built-in kernels")
        job = self.job._replace(dtype=dtype, execution=options.get("execution", self.job.execution))
        return dataclasses.replace(self, job=job, setup=self.setup._replace(tf32=dtype == "tf32"))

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

    def loading_s(self) -> float:
        return super().loading_s() + (0.0 if self.job.execution in (None, "eager") else 0.08)

    def reference_bytes(self) -> int:
        return find_kernel(self.name).reference_bytes(self.spec, self.job.backward)

    def gpu_bytes(self) -> int:
        return elements_touched(self.spec, self.job) * ITEM_BYTES[self.job.dtype]

    def has_device_time(self) -> bool:
        return self.setup.gpu is not None

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        kernel, job = find_kernel(self.name), self.job
        if job.pass_name not in kernel.passes:
            raise Failure("unsupported", f"{self.name} has no {job.pass_name} pass")
        if kernel.wide_only and ITEM_BYTES[job.dtype] < 4:
            raise Failure("unsupported", f"{self.name} stays in float32 under mixed precision")
        if job.cold_cache and self.setup.gpu is None:
            raise Failure("unsupported", "the cold cache is a GPU's L2")
        setup = without_inexact_winograd(self.spec, job.dtype, self.setup)
        return one_worker(contestant, setup, replicate)

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return KernelExecutor(self, pool, keys, seed)


class KernelExecutor(WorkerExecutor[KernelWorkload, KernelOperation]):
    def _is_cold(self) -> bool:
        return self._workload.job.cold_cache

    def prepare(self, timeout_s: float) -> None:
        workload = self._workload
        self._require_setup(workload.vendor_kernels_named)
        self._load(LoadKernel(workload.name, workload.spec, workload.job), timeout_s)

    def compute_reference(self, number: int) -> KernelCheck:
        spec, job = self._workload.spec, self._workload.job
        whole = kernel_check(spec, job.dtype, job.backward, self._seed, number)
        return whole.without(omitted(spec, job))

    def verify(self, number: int, timeout_s: float) -> Verified:
        job, check = self._workload.job, self.compute_reference(number)
        pools = {name: values.pool for name, values in check.values.items()}
        wanted = {name: expected.selection for name, expected in check.expected.items()}
        called, outputs, usual = self._ask(VerifyKernel(pools, wanted), timeout_s)
        self.runtime = replace(self.runtime, usual_execution=usual)
        self._require_as_asked(called, job.dtype, job.execution)
        judgement = check.judge(outputs)
        if judgement.fault:
            when = "it was right at first, but on new inputs (a cached result?) " if number else ""
            hint = winograd_hint(self._workload.spec, job.dtype, self._setup, judgement.error)
            raise Failure("wrong-result", when + judgement.fault + hint, judgement.error)
        return Verified(called.elapsed_ns, judgement.error, called.peak_resident_bytes)
