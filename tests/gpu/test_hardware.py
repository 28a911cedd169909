"""Checks that need a real GPU and PyTorch's CUDA build: `pytest -m gpu`.

They add to those of `dlbench doctor --device cuda:0`.
"""

import contextlib

import pytest

import dlbench as package
from dlbench.conformance.case_runner import CaseRunner
from dlbench.conformance.cases import TYPICAL
from dlbench.engine import contestants
from dlbench.engine.workers.pool import WorkerPool
from dlbench.errors import InputError
from dlbench.frameworks.catalogue import find_framework, framework_names
from dlbench.specs.kernel import kernel_names
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.system.cuda import gpu_uuid

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


@pytest.fixture(scope="module", autouse=True)
def uuid():
    try:
        return gpu_uuid(0)
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module", params=[n for n in framework_names() if find_framework(n).gpu])
def bench(request, uuid):
    if request.param in contestants.discover()[1]:
        pytest.skip(f"{request.param} is not installed")
    with contextlib.closing(WorkerPool([])) as pool:
        bench = CaseRunner(request.param, pool)
        if reason := bench.why_unavailable(WorkerSetup("cuda:0")):
            pytest.skip(reason)
        yield bench


@pytest.mark.parametrize("kernel", kernel_names())
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("cold_cache", [False, True])
def test_every_kernel_verifies_in_strict_float32(bench, kernel, backward, cold_cache):
    for spec in TYPICAL[kernel]:
        job = KernelJob(backward=backward, cold_cache=cold_cache)
        runtime = bench.verify(kernel, spec, job, WorkerSetup("cuda:0"))
        assert runtime is None or runtime.device == "cuda:0"


def test_work_on_a_side_stream_is_timed_whole():
    torch = pytest.importorskip("torch")
    side, a = torch.cuda.Stream(), torch.randn(4096, 4096, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    for stream in (side, None):
        with package.Timer("cuda:0", stream) as timer, torch.cuda.stream(side):
            start.record()
            for _ in range(10):
                a @ a
            stop.record()
        assert stop.query()
        assert timer.elapsed_s >= start.elapsed_time(stop) / 1e3 - 2 * timer.resolution_s
