"""dlbench's own ONNX graphs, and the kernels and models that are made of them."""

import contextlib

import numpy as np
import pytest

from dlbench.conformance.case_runner import CaseRunner
from dlbench.conformance.cases import NETWORKS, TYPICAL
from dlbench.engine.workers.pool import WorkerPool
from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.graph import Graph
from dlbench.frameworks._onnx.kernels import conv
from dlbench.frameworks._onnx.outline import Constant, Port, read_outline
from dlbench.frameworks.backend import Arguments
from dlbench.frameworks.model import Task
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.workloads.model.cases import choose_model
from tests.frameworks.onnx_files import RUNTIMES, Text, normal, require, start

pytestmark = pytest.mark.xdist_group("onnx")
runtimes = pytest.mark.parametrize("runtime", RUNTIMES)


@pytest.fixture(scope="module", params=RUNTIMES)
def bench(request):
    with contextlib.closing(WorkerPool([])) as pool:
        yield CaseRunner(request.param, pool)


def test_the_onnx_package_reads_what_dlbench_writes():
    require("onnx")
    import onnx

    graph, weights = Graph(), normal(40, 30)
    y = graph.input("x", normal(2, 30)).apply("Gemm", graph.constant(weights.T), alpha=0.5)
    with graph.saved(y.reshape(-1), "float32") as path:
        model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    onnx.checker.check_model(model)
    assert model.graph.node[0].attribute[0].f == 0.5
    assert (onnx.numpy_helper.to_array(model.graph.initializer[0]) == weights.T).all()


def test_dlbench_reads_what_the_onnx_package_writes(tmp_path):
    outline = read_outline(Text().write(tmp_path))
    assert outline.inputs[1] == Port("mask", "int32", ("batch", "length", 1))
    assert [node.operator for node in outline.nodes] == ["Gather", "MatMul", "Cast", "Mul"]
    assert outline.constants["dense"] == Constant("float32", (64, 48))


@runtimes
def test_a_gpu_is_unsupported(runtime):
    backend = type(start(runtime)[0])
    with pytest.raises(Unsupported, match="CPU only"):
        backend(WorkerSetup("cuda:0")).build(None, KernelJob(), "graph", None)


@runtimes
@pytest.mark.parametrize("cached", [False, True])
def test_new_weights_do_not_hide_a_cached_result(runtime, cached, monkeypatch):
    (backend, _), spec, job = start(runtime), TYPICAL["conv"][3], KernelJob()
    arguments = Arguments(["x", "w"], [normal(*own.shape) for own in spec.inputs().values()], [])
    call = backend.build(conv(spec, job, backend.setup), job, "graph", arguments)
    first = call.outputs(call.run())["y"]
    if cached:
        monkeypatch.setattr(first.runner, "refill", lambda inputs: None)
    before = backend.fetch(first)
    arguments.tensors[:] = [backend.refill(tensor, 2 * tensor) for tensor in arguments.tensors]
    after = backend.fetch(call.outputs(call.run())["y"])
    assert np.allclose(after, before if cached else 4 * before, atol=1e-4)


def test_every_kernel_and_layer_runs_forward(bench):
    for kernel, index in [("gemm", 1), ("conv", 1), ("batchnorm", 3), ("rnn", 1)]:
        assert bench.verify(kernel, TYPICAL[kernel][index], KernelJob(in_model=True))
    for network in (network for network in NETWORKS.values() if not network.has("attention")):
        assert bench.verify_model(network, Task(3, training=False)).execution == "graph"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fcn5", "alexnet", "resnet", "lstm"])
def test_the_main_models_run_forward(bench, model):
    assert bench.verify_model(choose_model(model).network, Task(2, training=False))
