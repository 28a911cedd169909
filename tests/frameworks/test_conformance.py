"""One suite for every framework and kernel, on real workers. A new framework adds nothing here."""

import contextlib
import os

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dlbench.engine.pool import WorkerPool
from dlbench.frameworks.catalogue import framework_names
from dlbench.specs.kernel import kernel_names
from dlbench.specs.settings import Job, Setup
from dlbench.system.limits import most_threads
from tests.frameworks.bench import Bench
from tests.frameworks.support import TYPICAL
from tests.specs.strategies import SPECS

CPUS = sorted(os.sched_getaffinity(0))
kernels = pytest.mark.parametrize("kernel", kernel_names())
passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in framework_names()],
)
def bench(request):
    with contextlib.closing(WorkerPool(CPUS)) as pool:
        yield Bench(request.param, pool)


@kernels
@settings(max_examples=40, phases=[Phase.generate])  # Shrinking would restart a worker each step.
@given(data=st.data(), backward=st.booleans())
def test_random_cases_match_the_reference(bench, kernel, data, backward):
    runtime = bench.verify(kernel, data.draw(SPECS[kernel]), Job(backward=backward))
    assert runtime is None or runtime.route


@kernels
@passes
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16"])
def test_each_dtype_is_right_or_unsupported(bench, kernel, backward, dtype):
    for spec in TYPICAL[kernel]:
        runtime = bench.verify(kernel, spec, Job(dtype, backward))
        assert runtime is None or runtime.dtype == dtype


@kernels
@passes
@pytest.mark.parametrize("execution", ["eager", "graph", "compiled"])
def test_the_execution_mode_is_read_back(bench, kernel, backward, execution):
    runtime = bench.verify(kernel, TYPICAL[kernel][0], Job("float32", backward, execution))
    assert runtime is None or runtime.execution == execution


@kernels
@passes
def test_vendor_kernels_turn_off(bench, kernel, backward):
    for spec in TYPICAL[kernel]:
        runtime = bench.verify(kernel, spec, Job(backward=backward), Setup(vendor_kernels=False))
        assert runtime is None or runtime.vendor_kernels is False


def test_threads_and_affinity_are_read_back(bench):
    runtime = bench.verify("gemm", TYPICAL["gemm"][0], Job())
    assert (runtime.threads, runtime.cpus, runtime.device) == (1, CPUS[:1], "cpu")
    if most_threads() >= 2:
        assert bench.verify("gemm", TYPICAL["gemm"][0], Job(), Setup(threads=2)).threads == 2


def test_only_tensorflow_compiles_a_single_images_convolution_by_default(bench):
    runtime = bench.verify("conv", TYPICAL["conv"][0]._replace(input=(1, 16, 8, 8)), Job())
    assert (runtime.execution == "compiled") == (bench.name == "tensorflow")
