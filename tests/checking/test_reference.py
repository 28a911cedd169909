"""The one reference, on arrays and tensors, and through every command that uses it."""

import collections
import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dlbench.checking.arrays import Array
from dlbench.checking.closeness import judge_within
from dlbench.checking.reference import NamedOutput, Reference, judge_output
from dlbench.checking.walk import leaves_of
from tests.running import contestant

X = np.random.default_rng(0).standard_normal(1000, "f4")


def expected_of(function, x=X):
    def run(inputs, dtype="f4"):
        y = np.asarray(function(inputs[0].values.astype(dtype)))
        return [NamedOutput("y", y.dtype.name, y.shape, y)]

    inputs = [Array(x, "float32")]
    reference = Reference(run, lambda given: run(given, "f8"), inputs, lambda error: None)
    return reference, reference.expect([inputs], with_slack=True)[0][0]


def test_one_wrong_element_is_a_fault():
    _, right = expected_of(np.tanh)
    assert judge_output(np.tanh(X), right).fault is None
    assert "an element" in judge_output(np.tanh(X) + 3e-4 * (X[7] == X), right).fault


def test_only_a_value_at_a_step_may_fall_on_either_side():
    x = np.append(X, np.float32(0.3))
    _, right = expected_of(lambda x: (x > np.float32(0.3)).astype(x.dtype), x)
    assert judge_output((x >= np.float32(0.3)).astype("f4"), right).fault is None
    assert judge_output((x > 0.29).astype("f4"), right).fault


def test_whole_numbers_must_be_equal_however_large():
    _, right = expected_of(lambda x: np.full(9, 2**60))
    assert judge_output(np.full(9, 2**60), right).fault is None
    assert judge_output(np.full(9, 2**60 + 1), right).fault == "9 wrong of its 9 values"


def test_what_a_reference_cannot_tell_is_its_doubt():
    assert "is random" in expected_of(lambda x: x * np.random.rand())[0].doubt
    assert "all NaN" in expected_of(lambda x: x * np.nan)[0].doubt
    reference, right = expected_of(lambda x: x if x.dtype == "f4" else 1 / 0)
    assert (reference.doubt, reference.has_float64, right.limit) == ("", False, 1e-4)


@given(
    arrays.arrays("f4", 12, elements=st.floats(width=32)),
    st.sampled_from([0, 1e-6, 1e-3]),
    st.integers(0, 11),
)
def test_a_tensor_is_judged_where_it_lies_as_its_array_is(right, error, place):
    contestant("torch")
    import torch

    class Resident(torch.Tensor):
        def numpy(self, *_):
            raise AssertionError("it was copied to the host")

        cpu = __array__ = numpy

    with np.errstate(all="ignore"):
        values = right * np.float32(1 + error * (np.arange(12) >= place))
    tensor = torch.from_numpy(values).as_subclass(Resident)
    usual = judge_within(values, right, 2e-5)
    for expected in (right, torch.from_numpy(right)):
        found = judge_within(tensor, expected, 2e-5)
        assert (found.fault, found.error) == (usual.fault, pytest.approx(usual.error))


def test_the_walk_names_leaves_and_runs_no_code_that_it_does_not_trust():
    class Lazy(dict):
        def items(self):
            return [("late", 0)]

    pair, record = collections.namedtuple("Pair", "a b"), dataclasses.make_dataclass("R", ["c"])
    value = [pair(1, None), {"z": record(2), "y": 3}, Lazy(early=4)]
    names = ["output.0.a", "output.1.z.c", "output.1.y", "output.2.late"]
    assert list(dict(leaves_of(value))) == names
    assert [leaf for _, leaf in leaves_of(value, trusted=False)] == [1, 3, 2, 4]


NET = """
import os, torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 + float(os.environ.get("ERROR", 0))), {second}

get_init_inputs, get_inputs = lambda: [64, 64], lambda: [torch.randn(16, 64)]
"""


@pytest.mark.slow
@pytest.mark.parametrize(("second", "verified"), [("x + 1", True), ("torch.rand(2)", False)])
def test_every_command_gives_the_same_decision(dlbench, second, verified):
    """Each contestant's interpreter plants an error: one within the limit, and one past it."""
    contestant("torch")
    (dlbench.folder / "net.py").write_text(NET.format(second=second))
    (dlbench.folder / "new.py").write_text(NET.format(second=second).replace("Model", "ModelNew"))
    planted = {
        label: dlbench.python_with(f"import os; os.environ['ERROR'] = '{error}'")
        for label, error in {"near": 1.5e-5, "far": 6e-5}.items()
    }
    named = ",".join(["torch", *(f"{label}=torch@{python}" for label, python in planted.items())])
    for command in (["macro", "net.py"], ["explain", "net.py"], ["judge", "net.py", "new.py"]):
        rows = dlbench.rows_of(*command, f"--framework={named}", status=1)
        found = [(row["status"], row["verified"]) for row in rows[:3]]
        assert found == [("ok", verified), ("ok", verified), ("wrong-result", False)], command
        assert "output.0 has a relative error of 6.0e-05, where 2.0e-05" in rows[2]["reason"]
