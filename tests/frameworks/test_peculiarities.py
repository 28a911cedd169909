"""What only one framework does."""

import contextlib
import functools
from pathlib import Path

import pytest

from dlbench.conformance.case_runner import CaseRunner
from dlbench.conformance.cases import TYPICAL
from dlbench.engine.workers.pool import WorkerPool
from dlbench.frameworks.model import Task
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.workloads.model.cases import choose_model
from dlbench.workloads.model.workload import ModelWorkload
from tests.running import contestant


@pytest.fixture
def pool():
    with contextlib.closing(WorkerPool([])) as made:
        yield made


@pytest.mark.slow
def test_tensorflow_compiles_a_single_images_convolution_by_default(pool):
    single = TYPICAL["conv"][0]._replace(input=(1, 16, 8, 8))
    assert (
        CaseRunner("tensorflow", pool).verify("conv", single, KernelJob()).execution == "compiled"
    )


@pytest.mark.slow
def test_a_relu_that_rounding_flips_deep_in_a_resnet_is_no_wrong_result(pool):
    workload = ModelWorkload(choose_model("resnet").network, Task(128), WorkerSetup())
    with CaseRunner("mxnet", pool).executor(workload) as executor:
        assert executor.verify(1, 200).error < 2e-3


@pytest.mark.others
@pytest.mark.xdist_group("theano")  # Its compiler takes a lock.
def test_theano_without_a_blas_gets_a_warning(dlbench):
    dlbench.variables["THEANO_FLAGS"] = "blas.ldflags="
    [row] = dlbench.rows("gemm", "--shape=8x8x8", "--framework=theano", "--replicates=1")
    assert "no BLAS" in row["warnings"]
    assert "no BLAS" in dlbench.stderr


@pytest.mark.others
def test_cntk_keeps_the_arrays_that_it_borrows(pool):
    """NumPy leaves a freed array intact only while it is small."""
    assert CaseRunner("cntk", pool).verify_model(choose_model("lstm").network, Task(16))


@pytest.mark.others
def test_jax_takes_two_passes_for_a_layer_norm_with_gradients(dlbench):
    contestant("jax")
    words = ["--function=layer", "--shape=4x64", "--pass=forward,backward", "--replicates=1"]
    rows = dlbench.rows("norm", *words, "--framework=jax")
    assert [("standardize" in row["route"], row["verified"]) for row in rows] == [
        (True, True),
        (False, True),
    ]


@pytest.mark.parametrize("kernels", ["Prescott", "Nehalem"])
def test_mxnet_avoids_an_openblas_that_does_not_know_the_processor(dlbench, kernels):
    dlbench.variables["OPENBLAS_CORETYPE"] = kernels
    words = ["--shape=30x40x50", "--transpose=none,a", "--pass=backward", "--replicates=1"]
    rows = dlbench.rows("gemm", *words, f"--framework=mxnet@{contestant('mxnet').python}")
    assert [row["route"].split()[0] for row in rows] == ["FullyConnected"] * 2


def test_mxnet_avoids_an_openblas_that_leaves_avx512_unused(dlbench):
    dlbench.variables["OPENBLAS_CORETYPE"] = "Haswell"
    words = ["--shape=256x300x300,30x300x300", f"--framework=mxnet@{contestant('mxnet').python}"]
    large = "FullyConnected" if "avx512f" in Path("/proc/cpuinfo").read_text() else "dot,"
    assert [row["route"].split()[0] for row in dlbench.rows("gemm", *words)] == [large, "dot,"]


@pytest.mark.slow
def test_a_function_that_pytorch_did_not_compile_says_so_after_one_that_it_did(monkeypatch):
    contestant("torch")
    import torch

    from dlbench.frameworks.torch.backend import compile_whole

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    (first, first_mode), (second, second_mode) = map(compile_whole, [torch.sin, torch.cos])
    first(torch.ones(2))
    with torch.compiler.set_stance("force_eager"):
        second(torch.ones(2))
    assert (first_mode(), second_mode()) == ("compiled", "eager")
