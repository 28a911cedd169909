import pytest

from dlbench.specs.kernel import parameters_of
from dlbench.specs.kernels.conv import conv
from dlbench.workloads.kernel.shapes import tabled_specs
from tests.running import contestant

SMALL = ["--heads=4", "--kv-heads=2", "--head-size=8", "--queries=6"]


def test_attentions_back_ends_are_compared_and_read_back(dlbench):
    contestant("torch")
    rows = dlbench.rows("attention", *SMALL, "--backend=auto,math,cudnn")
    assert [row["baseline"] for row in rows[:2]] == ["backend=auto"] * 2
    assert ["flash back end" in rows[0]["route"], "math back end" in rows[1]["route"]] == [True] * 2
    assert (rows[2]["status"], "cudnn" in rows[2]["reason"]) == ("unsupported", True)


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--kv-heads=3", "3 kv heads do not divide 4"), ("--keys=5", "at least as many keys")],
)
def test_impossible_attention_is_refused(dlbench, option, cause):
    assert cause in dlbench.refusal("micro", "attention", "--heads=4", "--queries=6", option)


def test_a_large_rms_norm_takes_pytorchs_faster_route(dlbench):
    contestant("torch")
    words = ["--function=rms", "--shape=4x512,256x512", "--pass=forward,backward"]
    rows = dlbench.rows("norm", *words, "--framework=torch")
    assert {(row["shape"], row["route"], row["verified"]) for row in rows} == {
        ("4x512", "torch.rms_norm, eager", True),
        ("256x512", "vector_norm and rsqrt, eager", True),
    }


def test_a_single_product_can_be_set_against_a_batch(dlbench):
    words = ["--shape=8x8x8", "--batch-size=1,3", "--versus=batch_size", "--framework=numpy"]
    assert [row["batch_size"] for row in dlbench.rows("gemm", *words)] == [1, 3]


@pytest.mark.parametrize(
    ("size", "taps", "stride", "sides"),
    [
        (224, 7, 2, (2, 3)),
        (56, 3, 1, (1, 1)),
        (7, 3, 2, (1, 1)),
        (8, 1, 2, (0, 0)),
        (5, 4, 1, (1, 2)),
    ],
)
def test_same_padding_is_tensorflows(size, taps, stride, sides):
    spec = conv(input=(1, 1, size, size), filters=(1, taps, taps), stride=(stride,) * 2, pad="same")
    assert (spec.sides, spec.output_size) == ((sides,) * 2, (-(-size // stride),) * 2)
    assert parameters_of(spec)["pad"] == "same"


@pytest.mark.parametrize("kernel", ["attention", "gemm", "norm", "softmax", "activation"])
def test_open_models_are_a_set_and_each_is_one_too(kernel):
    whole, one = (
        tabled_specs(kernel, None, [name], {}, pytest.fail)
        for name in ("open-models", "open-models/gpt2")
    )
    assert set() < set(one) < set(whole)
