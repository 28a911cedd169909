"""One suite for every framework, on real workers. A new framework adds nothing here."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from dlbench.conformance.case_runner import TIMEOUT_S, CaseRunner
from dlbench.conformance.cases import NETWORKS, TYPICAL
from dlbench.conformance.strategies import SPECS
from dlbench.conformance.support import FORWARD_ONLY, MAIN_KERNELS
from dlbench.data.dataset import fit
from dlbench.engine.workers.pool import WorkerPool
from dlbench.frameworks.catalogue import find_framework, framework_names
from dlbench.frameworks.model import Task
from dlbench.specs.kernel import find_kernel, kernel_names
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.system.limits import most_threads
from dlbench.workloads.model.cases import choose_model
from dlbench.workloads.model.workload import ModelWorkload, TrainingPlan

_ALLOWED = sorted(os.sched_getaffinity(0))
# Workers are pinned to the first of these, so each process of pytest-xdist starts at its own.
_FIRST = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % len(_ALLOWED)
CPUS = _ALLOWED[_FIRST:] + _ALLOWED[:_FIRST]
KERNELS = {name: [] if name in MAIN_KERNELS else [pytest.mark.slow] for name in kernel_names()}
kernels = pytest.mark.parametrize("kernel", [pytest.param(k, marks=m) for k, m in KERNELS.items()])
passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
networks = pytest.mark.parametrize("network", NETWORKS)
PARAMETERS = {
    "fcn5": 14_205_962,
    "alexnet": 85_098,
    "resnet": 853_018,
    "lstm": 6_180_624,
    "gpt": 8_295_936,
    "fcn5-synthetic": 117_997_696,
    "fcn8": 130_586_752,
    "alexnet-imagenet": 62_378_344,
    "resnet50": 25_557_032,
    "lstm64": 6_180_624,
}


pytestmark = pytest.mark.timeout(1800)
# Each case costs these a trace or a compile, so they get fewer random ones, and start first.
RANDOM_CASES = {"tensorflow": 6, "jax": 4, "theano": 2, "pytensor": 2}
SLOWEST_FIRST = sorted(framework_names(), key=lambda name: RANDOM_CASES.get(name, 20))
depths = pytest.mark.parametrize(
    "thorough", [False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["brief", "thorough"]
)


def _marked(name: str) -> Any:
    others = [] if find_framework(name).usual else [pytest.mark.others]
    slow = [pytest.mark.slow] if name == "tensorflow" else []
    return pytest.param(name, marks=[pytest.mark.xdist_group(name), *others, *slow])


def pairwise(names: str, subjects: Iterable[str], values: list[Any]) -> pytest.MarkDecorator:
    """Parametrises a test by each subject with each value, without gradients and with.

    Half of that product holds every pair of the three. The other half is marked `exhaustive`.
    """
    cases = []
    for (i, subject), (j, value) in itertools.product(enumerate(subjects), enumerate(values)):
        both = subject not in KERNELS or "backward" in find_kernel(subject).passes
        marks = [*KERNELS.get(subject, []), *([pytest.mark.slow] if value == "compiled" else [])]
        for k, name in enumerate(["forward", "backward"]):
            spare = [pytest.mark.exhaustive] if k != (both and (i + j) % 2) else []
            case_id = f"{value}-{name}-{subject}"
            cases.append(pytest.param(subject, value, bool(k), marks=marks + spare, id=case_id))
    return pytest.mark.parametrize(names, cases)


@pytest.fixture(scope="module", params=list(map(_marked, SLOWEST_FIRST)))
def bench(request: pytest.FixtureRequest) -> Iterator[CaseRunner]:
    with contextlib.closing(WorkerPool(CPUS)) as pool, threadpool_limits(1):
        yield CaseRunner(request.param, pool)


def test_it_runs_something(bench: CaseRunner) -> None:
    """A plug-in may lack any one case, so only this test fails one that lacks them all."""
    kernels = (
        bench.verify(kernel, spec, KernelJob(dtype))
        for dtype in ("float32", "float64", "float16", "bfloat16")
        for kernel, specs in TYPICAL.items()
        for spec in specs
    )
    models = (bench.verify_model(network, Task(3, False)) for network in NETWORKS.values())
    assert any(itertools.chain(kernels, models)), "every kernel and model is unsupported"


@kernels
@depths
def test_random_cases_match_the_reference(bench: CaseRunner, kernel: str, thorough: bool) -> None:
    # Shrinking would restart a worker at each step.
    seeded = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])

    @settings(seeded, max_examples=RANDOM_CASES.get(bench.name, 20) * (6 if thorough else 1))
    @given(SPECS[kernel], st.booleans())
    def check(spec: Any, backward: bool) -> None:
        runtime = bench.verify(kernel, spec, KernelJob(backward=backward))
        assert runtime is None or runtime.route

    check()


@kernels
@passes
def test_typical_cases_match_the_reference(bench: CaseRunner, kernel: str, backward: bool) -> None:
    for spec in TYPICAL[kernel]:
        runtime = bench.verify(kernel, spec, KernelJob(backward=backward))
        assert runtime is None or runtime.dtype == "float32"


@kernels
def test_the_weights_pass_is_right_or_unsupported(bench: CaseRunner, kernel: str) -> None:
    for spec in TYPICAL[kernel]:
        runtime = bench.verify(kernel, spec, KernelJob(backward=True, weights_only=True))
        assert runtime is None or runtime.route


@passes
def test_an_rnns_input_may_be_of_another_width(bench: CaseRunner, backward: bool) -> None:
    if bench.is_plugin:
        pytest.skip("a plug-in need not know of --features")
    runtime = bench.verify(
        "rnn", TYPICAL["rnn"][0]._replace(features=20), KernelJob(backward=backward)
    )
    assert runtime or bench.name == "torch7" or (backward and bench.name in FORWARD_ONLY)


@pairwise("kernel,dtype,backward", KERNELS, ["float64", "bfloat16", "float16"])
@depths
def test_each_dtype_is_right_or_unsupported(
    bench: CaseRunner, kernel: str, backward: bool, dtype: str, thorough: bool
) -> None:
    for spec in TYPICAL[kernel][: 1 if bench.name in RANDOM_CASES and not thorough else None]:
        runtime = bench.verify(kernel, spec, KernelJob(dtype, backward))
        assert runtime is None or runtime.dtype == dtype


@pairwise("kernel,execution,backward", KERNELS, ["eager", "graph", "compiled"])
def test_the_execution_mode_is_read_back(
    bench: CaseRunner, kernel: str, backward: bool, execution: str
) -> None:
    runtime = bench.verify(
        kernel, TYPICAL[kernel][kernel == "gemm"], KernelJob("float32", backward, execution)
    )
    assert runtime is None or runtime.execution == execution


@pairwise("kernel,vendor,backward", KERNELS, [False])
def test_vendor_kernels_turn_off(
    bench: CaseRunner, kernel: str, vendor: bool, backward: bool
) -> None:
    for spec in TYPICAL[kernel]:
        runtime = bench.verify(
            kernel, spec, KernelJob(backward=backward), WorkerSetup(vendor_kernels=vendor)
        )
        assert runtime is None or runtime.vendor_kernels is False


def test_threads_and_affinity_are_read_back(bench: CaseRunner) -> None:
    runtime = bench.verify("gemm", TYPICAL["gemm"][2], KernelJob())
    assert runtime is not None
    says = runtime.threads is not None or not (bench.name == "jax" or bench.is_plugin)
    assert (runtime.threads if says else 1, runtime.cpus, runtime.device) == (1, CPUS[:1], "cpu")
    if says and most_threads() >= 2:
        runtime = bench.verify("gemm", TYPICAL["gemm"][2], KernelJob(), WorkerSetup(threads=2))
        assert runtime is not None
        assert runtime.threads == 2


@pairwise("network,dtype,training", NETWORKS, ["float64", "float32", "bfloat16"])
def test_every_layer_matches_the_reference(
    bench: CaseRunner, network: str, training: bool, dtype: str
) -> None:
    runtime = bench.verify_model(NETWORKS[network], Task(9, training, dtype))
    assert runtime is None or runtime.dtype == dtype


@pytest.mark.parametrize("execution", ["eager", "graph", "compiled"])
@pytest.mark.parametrize(("network", "training"), [("vectors", True), ("tokens", False)])
@pytest.mark.slow
def test_a_models_execution_mode_is_read_back(
    bench: CaseRunner, network: str, training: bool, execution: str
) -> None:
    runtime = bench.verify_model(NETWORKS[network], Task(6, training, execution=execution))
    assert runtime is None or runtime.execution == execution


@networks
def test_models_run_without_vendor_kernels(bench: CaseRunner, network: str) -> None:
    runtime = bench.verify_model(NETWORKS[network], Task(6), WorkerSetup(vendor_kernels=False))
    assert runtime is None or runtime.vendor_kernels is False


@pytest.mark.parametrize("model", PARAMETERS)
@pytest.mark.slow
def test_each_built_model_has_the_stated_parameters(bench: CaseRunner, model: str) -> None:
    network = choose_model(model).network
    if model in list(PARAMETERS)[:5]:
        runtime = bench.verify_model(network, Task(5))
    elif not find_framework(bench.name).usual:
        pytest.skip("the main models have the same layers")
    else:  # One forward pass: a step's reference would take gigabytes.
        with bench.executor(
            ModelWorkload(network, Task(2, False, execution="eager"), WorkerSetup())
        ) as executor:
            executor.verify(0, TIMEOUT_S)
            runtime = executor.runtime
    assert runtime is None or runtime.parameters == PARAMETERS[model]


@networks
def test_training_takes_the_same_batches_to_the_same_losses_as_numpy(
    bench: CaseRunner, network: str
) -> None:
    built = NETWORKS[network]
    if bench.verify_model(built, Task(5)) is None:
        return
    data = fit("npz", "", built, built.draw_samples(23, [0]), built.draw_samples(11, [1]))
    workload = ModelWorkload(built, Task(5), WorkerSetup(), training_plan=TrainingPlan(data, 1, 23))

    def train(where: CaseRunner) -> np.ndarray:
        with where.executor(workload) as executor:
            executor.verify(0, TIMEOUT_S)
            executor.begin_epochs(TIMEOUT_S)
            losses = []
            for _ in range(2):
                losses += executor.take_steps(workload.sampling.steps, TIMEOUT_S).losses
                executor.after_turn(TIMEOUT_S)
            epochs = executor.verify(1, TIMEOUT_S).epochs
            return np.array([*losses, *(epoch.test_loss for epoch in epochs)])

    with contextlib.closing(WorkerPool(CPUS)) as pool:
        # The test loss differs by whether a running variance is unbiased.
        assert train(bench) == pytest.approx(train(CaseRunner("numpy", pool)), rel=2e-2)
