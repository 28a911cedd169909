import numpy as np
import pytest

from dlbench.reference.inputs import round_to
from dlbench.reference.kernel_check import kernel_check
from dlbench.specs.functions import activate
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.tensors import KernelOutput, select


def judge(change, dtype="float32", shape=(40, 30, 200)):
    trial = kernel_check(Gemm(shape), dtype, False, 0, 0)
    y = change(trial.values["a"].expand(), trial.values["b"].expand())
    part = select(y, trial.expected["y"].selection)
    return trial.judge({"y": KernelOutput(part, y.shape, bool(np.isfinite(y).all()))})


def with_one_element(change):
    def multiply(a, b):
        y = a @ b
        y[7, 7] += change
        return y

    return multiply


def tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 999), (300, 500, 70), (9, 5, 300_000)])
def test_a_correctly_rounded_product_passes(dtype, shape):
    assert judge(lambda a, b: round_to(a @ b, dtype), dtype, shape).fault is None


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_one_percent_off_fails_in_every_dtype(dtype):
    assert "relative error" in judge(lambda a, b: a @ b * 1.01, dtype).fault


@pytest.mark.parametrize("shape", [(64, 64, 8), (16, 16, 500_000)])
def test_tf32_passes_as_itself_and_not_as_float32(shape):
    assert judge(lambda a, b: tf32(a) @ tf32(b), "float32", shape).fault
    assert judge(lambda a, b: tf32(a) @ tf32(b), "tf32", shape).fault is None


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (with_one_element(0.006), "y has an element"),
        (with_one_element(np.nan), "NaN"),
        (lambda a, b: (a @ b).T, "shape 30x40, not 40x30"),
    ],
)
def test_faults_are_named(change, fault):
    assert fault in judge(change).fault


def test_a_missing_gradient_fails():
    trial = kernel_check(Gemm((4, 4, 4)), "float32", True, 0, 0)
    outputs = {key: KernelOutput(trial.expected[key].values, (4, 4), True) for key in ("y", "da")}
    assert trial.judge(outputs).fault == "output db is missing"


def test_a_huge_case_is_checked_on_a_sample_with_its_edges():
    expected = kernel_check(Gemm((10**5, 10**5, 10**5)), "float32", False, 0, 0).expected["y"]
    assert expected.values.size <= 256
    assert [(axis[0], axis[-1]) for axis in expected.selection] == [(0, 10**5 - 1)] * 2


def test_inputs_follow_the_seed_and_the_trial():
    def pool(seed, number):
        trial = kernel_check.__wrapped__(Gemm((4, 4, 4)), "float32", False, seed, number)
        return tuple(trial.values["a"].pool)

    assert pool(1, 0) == pool(1, 0)
    assert len({pool(1, 0), pool(2, 0), pool(1, 1)}) == 3


@pytest.mark.parametrize(
    ("dtype", "factor", "passes"),
    [("bfloat16", 1.03, True), ("bfloat16", 1.1, False), ("float32", 1.001, False)],
)
def test_only_a_16_bit_filter_gradient_may_be_summed_narrowly(dtype, factor, passes):
    trial = kernel_check(Conv((4, 4, 20, 20), (4, 3, 3)), dtype, True, 0, 0)
    outputs = {
        name: KernelOutput(item.values * (factor if name == "dw" else 1), trial.shapes[name], True)
        for name, item in trial.expected.items()
    }
    assert (trial.judge(outputs).fault is None) == passes


def judge_forward(spec, forward, dtype):
    check = kernel_check(spec, dtype, False, 0, 0)
    y = forward(*(values.take() for values in check.values.values()))
    return check.judge(
        {"y": KernelOutput(select(y, check.expected["y"].selection), y.shape, True)}
    ).fault


def attention(shift=0, scale=0.25, share=lambda own: np.repeat(own, 2, 1)):
    def forward(q, k, v):
        queries, keys = q.shape[2], k.shape[2]
        seen = np.tri(queries, keys, keys - queries + shift)
        weights = np.exp(q @ share(k).swapaxes(2, 3) * scale) * seen
        return weights / weights.sum(-1, keepdims=True) @ share(v)

    return forward


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "mistake",
    [
        {"shift": 999},
        {"shift": 1},
        {"scale": 1 / 16},
        {"share": lambda own: np.tile(own, (1, 2, 1, 1))},
    ],
    ids=["no mask", "a shifted mask", "a wrong scale", "heads grouped wrongly"],
)
def test_a_mistake_in_attention_is_caught(mistake, dtype):
    spec = Attention(3, 8, 4, 16, 100, 100)
    assert judge_forward(spec, attention(), dtype) is None
    assert "relative error" in judge_forward(spec, attention(**mistake), dtype)


def test_one_query_must_see_all_of_a_long_cache():
    spec = Attention(1, 8, 4, 16, 1, 4096)
    assert judge_forward(spec, attention(), "float32") is None
    assert judge_forward(spec, attention(shift=-1), "float32")


@pytest.mark.parametrize("asked", ["gelu", "gelu-tanh"])
@pytest.mark.parametrize("run", ["gelu", "gelu-tanh"])
def test_each_gelu_passes_only_as_itself(asked, run):
    fault = judge_forward(Activation((8, 64), asked), lambda x: activate(run, x)[0], "float32")
    assert (fault is None) == (asked == run)
