"""Whether a framework really computes. An import proves little: some crash on the first array."""

import contextlib

from dlbench.engine.contestants import Contestant
from dlbench.engine.kernel_team import KernelWorkload
from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Failure
from dlbench.results.records import Runtime
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import Job, Setup

_TIMEOUT_S = 300.0


def check_health(contestants: list[Contestant], setup: Setup) -> list[Runtime | Failure]:
    """Has each contestant multiply two matrices in a worker, and checks the product."""
    workload = KernelWorkload("gemm", Gemm((64, 48, 32)), Job(), setup)
    seats = [workload.seats(contestant, 0) for contestant in contestants]
    outcomes: list[Runtime | Failure] = []
    with contextlib.closing(WorkerPool(cpus=[])) as pool:
        for own in seats:
            try:
                pool.seat_all(own, [seat for others in seats for seat in others], 0)
                team = workload.team(pool, own, seed=0)
                team.prepare(_TIMEOUT_S)
                team.verify(0, _TIMEOUT_S)
                outcomes.append(team.runtime)
            except Failure as failure:
                outcomes.append(failure)
    return outcomes
