"""Tensors stay where the problem lives, and a large problem is checked in parts."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.checking import arrays
from dlbench.checking.arrays import Array, checksum, same_bits
from dlbench.checking.closeness import judge_within, relative_error
from dlbench.checking.reference import NamedOutput, Reference
from dlbench.checking.variations import VARIATIONS, vary
from dlbench.worker.judge.drawing import _parameter_names
from dlbench.worker.judge.float64_parts import PartedRun
from tests.running import contestant

# As on a GPU: a call's tensor cannot become a NumPy array, nor meet one that was made elsewhere.
AS_ON_A_GPU = """
import traceback
def refusing(method):
    def refuse(self, *args, **kwargs):
        is_diagnosis = any(frame.name == "_named" for frame in traceback.extract_stack())
        assert self.shape != (48, 40) or is_diagnosis
        return method(self, *args, **kwargs)
    return refuse
for name in ("numpy", "__array__"):
    setattr(torch.Tensor, name, refusing(getattr(torch.Tensor, name)))
torch.set_default_device("meta")
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(40, device="cpu")
    def forward(self, x, mask):
        return self.norm(x).relu() * mask
def get_inputs():
    return [torch.randn(48, 40, device="cpu"), torch.ones(48, 40, dtype=torch.bool, device="cpu")]
"""


def test_no_tensor_of_a_call_goes_through_numpy_or_another_device(judge):
    candidates = {
        "same": "ModelNew = Model",
        "no_mask": "class ModelNew(Model):\n    forward = lambda self, x, _: self.norm(x).relu()",
    }
    words = ["--pass=backward", "--dtype=bfloat16", "--replicates=1"]
    rows = judge(AS_ON_A_GPU, candidates, *words, library="torch", status=1)
    assert rows["same"]["verified"], rows["same"]["reason"]
    assert rows["no_mask"]["reason"].startswith("other inputs: on inputs with other masks")


def test_outputs_that_outgrow_their_room_are_still_checked(judge):
    problem = """
    reference = lambda x: np.repeat(x, 1 + int(abs(x[0]) * 1000) % 50)[::-1]
    get_inputs = lambda: [np.random.randn(300)]
    """
    candidates = {"same": "candidate = reference", "off": "candidate = lambda x: reference(x) + 1"}
    rows = judge(problem, candidates, status=1)
    assert rows["same"]["verified"], rows["same"]["reason"]
    assert rows["off"]["reason"].startswith("values:")


def test_a_large_problem_is_checked_to_its_last_element(dlbench, judge):
    problem = """
    def reference(x):
        assert x.dtype == "f4" or len(x) <= 256
        return np.maximum(x, 0)
    get_inputs = lambda: [np.random.default_rng().random((4096, 2100), "f4") - 0.5]
    """
    off = "def candidate(x):\n    y = reference(x)\n    y[-1, -1] += 0.002\n    return y"
    rows = judge(problem, {"off": off}, "--replicates=1", status=1)
    assert "an element with a relative error" in rows["off"]["reason"]
    assert (
        "float64 fails"
        not in dlbench.run("report", *dlbench.folder.glob("results/*"), "--verbose").stdout
    )


@pytest.mark.parametrize("rows", [slice(100, 101), slice(120, None)])
def test_parts_do_not_stand_for_a_reference_that_singles_out_a_row(rows):
    def run(dtype, inputs):
        y = 2 * inputs[0].values.astype(dtype)
        y[rows] = 0
        return [NamedOutput("y", dtype, y.shape, y)]

    usual, wide = partial(run, "float32"), partial(run, "float64")
    inputs = [Array(np.random.default_rng(0).standard_normal((128, 9), "f4"), "float32")]
    in_parts = partial(PartedRun(wide).run, dtypes=["float32"])
    [[right]] = Reference(usual, wide, inputs, repr, run_in_parts=in_parts).expect([inputs])
    assert right.limit < 1e-4
    assert not right.values[rows].any()


def test_a_wrong_candidate_is_rejected_when_an_input_is_a_broadcast(judge):
    problem = """
    reference = lambda a, b: (a * b).cumsum(1)
    get_inputs = lambda: [torch.randn(32, 64), torch.randn(64).expand(32, 64)]
    """
    rows = judge(problem, {"zero": "candidate = lambda a, b: a * 0"}, library="torch", status=1)
    assert rows["zero"]["reason"].startswith("values:")


def test_inputs_have_their_names_whatever_the_model_calls_itself():
    model = type("Model", (), {"forward": lambda s, x, mask: x})
    assert _parameter_names(SimpleNamespace(Model=model)) == ["x", "mask"]


@pytest.mark.parametrize(
    ("function", "is_split"),
    [
        (lambda x, w: np.tanh(x) * w, True),
        (lambda x, w: x @ w, True),
        (lambda x, w: x - x.mean(0), False),
        (lambda x, w: x / x.max(), False),
        (lambda x, w: x.cumsum(0), False),
        (lambda x, w: x + np.arange(len(x))[:, None], False),
        (lambda x, w: x.reshape(-1, 2, 128)[:, ::-1].reshape(x.shape), False),
        (lambda x, w: x.reshape(128, -1), False),
        (lambda x, w: np.asarray((x * w).sum()), False),
    ],
)
def test_float64_runs_in_parts_only_where_rows_do_not_mix(function, is_split):
    def run(inputs):
        y = function(*(array.values.astype("f8") for array in inputs))
        rows.append(len(inputs[0].values))
        return [NamedOutput("y", "float64", y.shape, y)]

    rows, values = [], np.random.default_rng(0).standard_normal((2, 128, 128), "f4")
    inputs = [Array(own, "float32") for own in values]
    [output] = PartedRun(run).run(inputs, ["float32"]) or run(inputs)
    assert relative_error(output.values, function(*values.astype("f8"))) < 1e-14
    assert (max(rows) == 8) == is_split


@given(st.integers(0, 99), st.integers(1, 50), st.sampled_from([0, 1e-3, 1, np.nan, np.inf]))
def test_parts_give_the_judgement_of_the_whole(seed, part, mistake):
    random = np.random.default_rng(seed)
    right = np.where(random.random((3, 5, 7)) < 0.1, -np.inf, random.standard_normal((3, 5, 7)))
    ours = right.astype("f4")
    ours[tuple(random.integers(ours.shape))] += mistake
    whole = judge_within(ours, right, 2e-5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_HOST_PART", part)
        parted = judge_within(ours, right, 2e-5)
        assert same_bits(ours, right.astype("f4")) == (
            checksum(ours) == checksum(right.astype("f4"))
        )
    assert (bool(parted.fault), parted.error) == (bool(whole.fault), pytest.approx(whole.error))


def test_a_tensor_is_varied_as_an_array_is():
    contestant("torch")
    import torch

    values = np.random.default_rng(0).random((6, 9), "f4")
    for variation in VARIATIONS:
        varied = vary(torch.from_numpy(values), variation)
        assert varied.numpy() == pytest.approx(vary(values, variation), 1e-5), variation
