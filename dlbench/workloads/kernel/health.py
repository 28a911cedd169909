"""Whether a framework really computes. An import proves little: some crash on the first array."""

import contextlib
from collections.abc import Sequence

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import WorkerExecutor, require_present
from dlbench.engine.failure import Failure
from dlbench.engine.workers.pool import WorkerPool
from dlbench.results.records import Runtime
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.workloads.kernel.workload import KernelWorkload

_TIMEOUT_S = 300.0


def check_health(contestants: list[Contestant], setup: WorkerSetup) -> list[Runtime | Failure]:
    """Has each contestant multiply two matrices in a worker, and checks the product."""
    with contextlib.closing(WorkerPool(cpus=[])) as pool:
        return check_in_pool(pool, contestants, setup)


def check_in_pool(
    pool: WorkerPool, contestants: Sequence[Contestant], setup: WorkerSetup
) -> list[Runtime | Failure]:
    workload = KernelWorkload("gemm", Gemm((64, 48, 32)), KernelJob(), setup)
    keys = [[] if who.missing else workload.workers(who, 0) for who in contestants]
    outcomes: list[Runtime | Failure] = []
    for contestant, row_keys in zip(contestants, keys, strict=True):
        try:
            require_present(contestant, setup)
            pool.ensure_started(row_keys, [key for others in keys for key in others], 0)
            executor = workload.with_options(dict(contestant.options)).executor(pool, row_keys, 0)
            with contextlib.closing(executor):
                executor.prepare(_TIMEOUT_S)
                executor.verify(0, _TIMEOUT_S)
            assert isinstance(executor, WorkerExecutor)
            outcomes.append(executor.runtime)
        except Failure as failure:
            outcomes.append(failure)
    return outcomes
