"""One suite for every framework, on real workers. A new framework adds nothing here."""

import contextlib
import os

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dlbench.data.dataset import fit
from dlbench.engine.model_team import Course, ModelWorkload
from dlbench.engine.pool import WorkerPool
from dlbench.frameworks.catalogue import framework_names
from dlbench.frameworks.model import Task
from dlbench.macro.cases import choose_model
from dlbench.specs.kernel import kernel_names
from dlbench.specs.settings import Job, Setup
from dlbench.system.limits import most_threads
from tests.frameworks.bench import Bench
from tests.frameworks.support import NETWORKS, TYPICAL
from tests.specs.strategies import SPECS

CPUS = sorted(os.sched_getaffinity(0))
kernels = pytest.mark.parametrize("kernel", kernel_names())
passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
networks = pytest.mark.parametrize("network", NETWORKS)
modes = pytest.mark.parametrize("training", [True, False], ids=["train", "infer"])
PARAMETERS = {
    "fcn5": 14_205_962,
    "alexnet": 85_098,
    "resnet": 853_018,
    "lstm": 6_180_624,
    "fcn5-synthetic": 117_997_696,
    "fcn8": 130_586_752,
    "alexnet-imagenet": 62_378_344,
    "resnet50": 25_557_032,
    "lstm64": 6_180_624,
}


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


@networks
@modes
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_every_layer_matches_the_reference(bench, network, training, dtype):
    runtime = bench.verify_model(NETWORKS[network], Task(9, training, dtype))
    assert runtime is None or runtime.dtype == dtype


@pytest.mark.parametrize("execution", ["eager", "graph", "compiled"])
@pytest.mark.parametrize(("network", "training"), [("vectors", True), ("tokens", False)])
@pytest.mark.slow
def test_a_models_execution_mode_is_read_back(bench, network, training, execution):
    runtime = bench.verify_model(NETWORKS[network], Task(6, training, execution=execution))
    assert runtime is None or runtime.execution == execution


@networks
def test_models_run_without_vendor_kernels(bench, network):
    runtime = bench.verify_model(NETWORKS[network], Task(6), Setup(vendor_kernels=False))
    assert runtime is None or runtime.vendor_kernels is False


@pytest.mark.parametrize("model", PARAMETERS)
@pytest.mark.slow
def test_each_built_model_has_the_stated_parameters(bench, model):
    network = choose_model(model).network
    if model in list(PARAMETERS)[:4]:
        runtime = bench.verify_model(network, Task(5))
    else:  # One forward pass: a step's reference would take gigabytes.
        with bench.team(ModelWorkload(network, Task(2, False, execution="eager"), Setup())) as team:
            team.verify(0, 200)
            runtime = team.runtime
    assert runtime.parameters == PARAMETERS[model]


@pytest.mark.parametrize("bench", ["mxnet"], indirect=True)
@pytest.mark.xdist_group("mxnet")
@pytest.mark.slow
def test_a_relu_that_rounding_flips_deep_in_a_resnet_is_no_wrong_result(bench):
    with bench.team(ModelWorkload(choose_model("resnet").network, Task(128), Setup())) as team:
        assert team.verify(1, 200).error < 2e-3


@networks
def test_training_takes_the_same_batches_to_the_same_losses_as_numpy(bench, network):
    network = NETWORKS[network]
    data = fit("npz", "", network, network.draw_samples(23, [0]), network.draw_samples(11, [1]))
    workload = ModelWorkload(network, Task(5), Setup(), course=Course(data, 1, 23))

    def train(where):
        with where.team(workload) as team:
            team.verify(0, 200)
            team.enrol(data, 200)
            tested = [[*team.train(3, 200).losses, team.test(200).loss] for _ in range(2)]
            return np.concatenate(tested)

    with contextlib.closing(WorkerPool(CPUS)) as pool:
        # The test loss differs by whether a running variance is unbiased.
        assert train(bench) == pytest.approx(train(Bench("numpy", pool)), rel=2e-2)
