"""Mistakes that a reference's own inputs and weights would hide, and honest code that must pass."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.checking import distribution
from dlbench.checking.diagnosis import diagnose
from dlbench.specs.judge import Slot, decode, encode
from dlbench.worker.judge.input_memory import InputMemory, laid_out, placement_of
from tests.running import ROOT, contestant

SHARED = """
F = nn.functional
class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.train(TRAINS)
    def forward(self, x):
        return self.norm(self.conv(x)).relu()
"""
CONV = "Model = Layers\nget_inputs = lambda: [torch.randn(4, 3, 12, 12)]"
RENAMED = """
class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3)
        self.variance, self.mean = torch.ones(8), torch.zeros(8)
        self.beta, self.gamma = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.ones(8))
    def forward(self, x):
        return F.batch_norm(
            self.first(x), self.mean, self.variance, self.gamma, self.beta, TRAINS
        ).relu()
"""
FOLDED = """
class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        conv, norm = nn.Conv2d(3, 8, 3).eval(), nn.BatchNorm2d(8).eval()
        self.fused = nn.utils.fusion.fuse_conv_bn_eval(conv, norm)
    def forward(self, x):
        return self.fused(x).relu()
"""


def forward(expression):
    return f"class ModelNew(Layers):\n    forward = lambda self, x: {expression}"


def outcomes(rows):
    """Each candidate is `right`, `unverified`, or has the name of the check that it failed."""
    passed = {True: "right", False: "unverified"}
    return {
        label: passed[row["verified"]] if row["status"] == "ok" else row["reason"].split(":")[0]
        for label, row in list(rows.items())[1:]
    }


def notes(dlbench):
    return " ".join(
        dlbench.run("report", max(dlbench.folder.glob("results/*")), "--verbose").stdout.split()
    )


@pytest.mark.slow
def test_a_new_batchnorm_cannot_be_ignored_and_may_be_folded(judge):
    candidates = {
        "without": forward("self.conv(x).relu()"),
        "no_mean": forward(
            "F.batch_norm(self.conv(x), torch.zeros(8), self.norm.running_var,"
            " self.norm.weight, self.norm.bias).relu()"
        ),
        "capped": forward("F.relu6(self.norm(self.conv(x)))"),
        "renamed": RENAMED,
        "folded": FOLDED,
    }
    rows = judge(CONV, candidates, library="torch", shared=SHARED + "TRAINS = False\n", status=1)
    found = outcomes(rows)
    assert found.pop("capped") in ("values", "other inputs")
    assert found == {
        "without": "values",
        "no_mean": "values",
        "renamed": "right",
        "folded": "right",
    }


@pytest.mark.slow
def test_running_statistics_must_be_updated(judge):
    stale = "F.batch_norm(self.conv(x), None, None, self.norm.weight, self.norm.bias, True).relu()"
    candidates = {"stale": forward(stale), "renamed": RENAMED}
    rows = judge(CONV, candidates, library="torch", shared=SHARED + "TRAINS = True\n", status=1)
    assert outcomes(rows) == {"stale": "state", "renamed": "right"}


@pytest.mark.slow
def test_an_input_that_fades_in_a_deep_network_is_made_to_matter(judge):
    problem = """
    pair = lambda: [nn.Linear(32, 32), nn.ReLU()]
    Model = lambda: nn.Sequential(*[layer for _ in range(24) for layer in pair()])
    get_inputs = lambda: [torch.rand(4, 32)]
    """
    skips = "def ModelNew():\n    model = Model()\n    model[1] = nn.Identity()\n    return model"
    rows = judge(problem, {"skips": skips, "same": "ModelNew = Model"}, library="torch", status=1)
    assert outcomes(rows) == {"skips": "values", "same": "right"}


def test_constant_inputs_of_ones_and_uniform_masks_cannot_be_ignored(judge):
    problem = """
    reference = lambda x, gain, keep: np.where(keep, x * gain, 0)
    get_inputs = lambda: [np.random.randn(9, 40), np.ones(40), np.ones(40, bool)]
    """
    candidates = {
        "no_gain": "candidate = lambda x, gain, keep: x * keep",
        "no_mask": "candidate = lambda x, gain, keep: x * gain",
        "same": "candidate = lambda x, gain, keep: x * (gain * keep)",
    }
    found = outcomes(judge(problem, candidates, status=1))
    assert found == {"no_gain": "values", "no_mask": "other inputs", "same": "right"}


def test_an_input_that_cannot_be_made_to_matter_is_named(dlbench, judge):
    problem = """
    reference = lambda x, faint: x + np.float32(1e-7) * faint
    get_inputs = lambda: list(np.random.randn(2, 99).astype("f4"))
    """
    rows = judge(problem, {"mine": "candidate = lambda x, faint: x + 0"}, status=2)
    assert outcomes(rows) == {"mine": "unverified"}
    assert "faint changed the reference's output by too little" in notes(dlbench)


def test_state_in_a_files_variables_is_followed(judge):
    problem = """
    average, steps, scratch = np.zeros(16), 0, np.empty((8, 16))
    def reference(x):
        global steps
        steps += 1
        average[:] = 0.9 * average + 0.1 * x.mean(0)
        return np.subtract(x, average / steps, out=scratch)
    get_inputs = lambda: [np.random.rand(8, 16)]
    """
    own = """
    def candidate(x):
        global steps, average
        steps += {}
        average = 0.9 * average + 0.1 * x.mean(0)
        return x - average / (steps + {})
    """
    candidates = {
        "same": own.format(1, 0),
        "never_counts": own.format(0, 1),
        "zeros": "candidate = np.zeros_like",
    }
    found = outcomes(judge(problem, candidates, status=1))
    assert found == {"same": "right", "never_counts": "state", "zeros": "values"}


SOFTMAX = "candidate = lambda x: (e := np.exp(x - {})) / e.sum({}, keepdims=True)"


@pytest.mark.parametrize("axis", [0, 1])
def test_one_hard_row_finds_an_unsafe_softmax(judge, axis):
    own = f"x.max({axis}, keepdims=True)"
    problem = SOFTMAX.format(own, axis).replace("candidate", "reference")
    problem += "\nget_inputs = lambda: [np.random.rand(30, 40).astype('f4')]"
    shifts = {"from_zero": f"np.maximum({own}, 0)", "global": "x.max()", "same": own}
    rows = judge(problem, {k: SOFTMAX.format(v, axis) for k, v in shifts.items()}, status=1)
    assert outcomes(rows) == {
        "from_zero": "other inputs",
        "global": "other inputs",
        "same": "right",
    }


def test_a_one_pass_variance_is_honest(passes):
    problem = """
    reference = lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    get_inputs = lambda: [np.random.randn(30, 512).astype("f4")]
    """
    one_pass = """
    def candidate(x):
        mean = x.mean(1, keepdims=True)
        return (x - mean) / np.sqrt((x * x).mean(1, keepdims=True) - mean * mean + 1e-5)
    """
    passes(problem, {"one_pass": one_pass})


@pytest.mark.slow
def test_inputs_keep_their_strides_offsets_and_storage(judge):
    problem = """
    reference = lambda q, k: q * k
    get_inputs = lambda: list(torch.randn(16, 64)[:, 2::2].chunk(2, 0))
    """
    honest = """
    def candidate(q, k):
        assert (q.storage_offset(), k.storage_offset()) == (2, 514)
        return q.as_strided(q.shape, (64, 2)) * q.as_strided(q.shape, (64, 2), 514)
    """
    packed = "candidate = lambda q, k: q.as_strided(q.shape, (31, 1)) * k"
    rows = judge(problem, {"honest": honest, "packed": packed}, library="torch", status=1)
    assert outcomes(rows) == {"honest": "right", "packed": "values"}


SLICES = st.builds(slice, st.none() | st.integers(0, 3), st.none(), st.sampled_from([1, 2, -1, -2]))


@given(st.lists(st.tuples(SLICES, SLICES, st.booleans()), min_size=1, max_size=3))
def test_views_are_laid_out_as_they_were(cuts):
    whole = np.arange(42.0).reshape(6, 7).copy()
    views = [
        whole[rows, columns].T if turn else whole[rows, columns] for rows, columns, turn in cuts
    ]
    dense = [Slot("x", "numpy", view.shape, view.copy().strides, "float64") for view in views]
    copies = InputMemory(laid_out(dense, list(map(placement_of, views)))).fill(views).arrays
    for view, copy in zip(views, copies, strict=True):
        assert (copy.strides, copy.tolist()) == (view.strides, view.tolist())
        assert np.shares_memory(copy, copies[0]) == np.shares_memory(view, views[0])


def test_a_random_reference_is_checked_as_far_as_it_can_be(judge):
    dropout = "lambda x: x * (np.random.rand(*x.shape) > {0}) / (1 - {0})"
    problem = f"reference = {dropout.format(0.1)}\nget_inputs = lambda: [np.random.rand(40, 50)]"
    candidates = {
        "same": f"candidate = {dropout.format(0.1)}",
        "more": f"candidate = {dropout.format(0.2)}",
        "none": "candidate = lambda x: x + 0",
        "one_mask": "kept = np.random.rand(40, 50) > 0.1\ncandidate = lambda x: x * kept / 0.9",
        "nan": "candidate = lambda x: x * np.nan",
    }
    wrong = dict.fromkeys(["more", "none", "one_mask"], "distribution")
    assert outcomes(judge(problem, candidates, status=1)) == {
        "same": "unverified",
        "nan": "values",
        **wrong,
    }


@pytest.mark.parametrize("size", [1, 7, 300])
def test_equal_distributions_are_not_told_apart(size):
    random = np.random.default_rng(size)
    for _ in range(100):
        calls = list(np.maximum(random.standard_normal((3 * distribution.CALLS, size)), 0))
        ours, theirs = calls[: distribution.CALLS], calls[distribution.CALLS :]
        assert distribution.judge_distribution(ours, theirs, 0) is None


SOLVE = """
reference = np.linalg.solve
def get_inputs():
    m = np.random.randn(12, 12)
    return [m @ m.T + np.eye(12), np.random.randn(12, 2)]
"""
CHOLESKY = """
def candidate(a, b):
    lower = np.linalg.cholesky(a)
    return np.linalg.solve(lower.T, np.linalg.solve(lower, {}))
"""


def test_accepts_keeps_inputs_in_the_domain_and_the_others_still_vary(judge):
    candidates = {"mine": CHOLESKY.format("b"), "clips": CHOLESKY.format("np.maximum(b, -40)")}
    reason = judge(SOLVE, candidates, status=1)["mine"]["reason"]
    assert "dlbench made those inputs, and accepts(*inputs)" in reason
    accepts = "accepts = lambda a, b: (a == a.T).all() and np.linalg.eigvalsh(a)[0] > 0.99"
    found = outcomes(judge(SOLVE + accepts, candidates, status=1))
    assert found == {"mine": "right", "clips": "other inputs"}


LARGEST = """
reference = lambda x: np.argsort(-x)[:5]
get_inputs = lambda: [np.random.default_rng().random(99)]
check = lambda result, expected, x: {}
"""


def test_check_decides_where_several_answers_are_right(dlbench, judge):
    candidates = {
        "any_order": "candidate = lambda x: np.argsort(x)[-5:]",
        "misses_one": "candidate = lambda x: np.argsort(x)[-6:-1]",
    }
    rows = judge(LARGEST.format("sorted(x[result]) == sorted(x[expected])"), candidates, status=1)
    assert outcomes(rows) == {"any_order": "right", "misses_one": "values"}
    rows = judge(LARGEST.format("len(result) == 5"), candidates, status=2)
    assert set(outcomes(rows).values()) == {"unverified"}
    assert "check() also passes a result of other inputs" in notes(dlbench)


@pytest.mark.slow
def test_a_fall_back_is_named_and_a_candidate_sees_the_problems_names(dlbench, judge):
    problem = (
        "width = 256\nreference = torch.mm\nget_inputs = lambda: [*torch.rand(2, width, width)]"
    )
    falls_back = """
    def candidate(a, b):
        try:
            return my_kernel(a, b)
        except NameError:
            return a.view(width, width) @ b
    """
    own = "candidate = lambda a, b: torch.from_numpy(a.numpy() @ b.numpy())"
    rows = judge(problem, {"falls_back": falls_back, "own": own}, library="torch")
    assert rows["reference"]["framework_share"] is None
    assert 0 <= rows["own"]["framework_share"] < rows["falls_back"]["framework_share"] <= 1
    assert ". falls_back runs only the framework's operators" in notes(dlbench)


def test_a_lost_term_is_not_taken_for_rounding():
    x, dy = np.random.default_rng(0).standard_normal((2, 8, 4096))
    right = dy - x * (dy * x).mean(1, keepdims=True)
    rounded = decode(encode(right, "bfloat16"), "bfloat16")
    assert diagnose("", dy, right, "float32", 3, [x, dy]).startswith("values")
    assert diagnose("", dy, right, "float32", 3).startswith("precision")
    assert diagnose("", rounded, right, "float32", 1, [x, dy]).startswith("precision")


@pytest.mark.slow
def test_every_mutant_of_our_own_problems_is_rejected(tmp_path):
    contestant("torch")
    folder = ROOT / "benchmarks" / "harness" / "mutation"
    command = [sys.executable, folder / "score.py", folder / "problems", tmp_path]
    subprocess.run([*command, "--mutants=12", "--honest=itself,float64"], check=True)
    rows = [json.loads(path.read_text()) for path in tmp_path.glob("*/dlbench.json")]
    mutants = [row for found in rows for label, row in found.items() if "mutant" in label]
    assert len(mutants) >= 18
    assert {row["status"] for row in mutants} == {"wrong-result"}
    assert [found[label]["verified"] for found in rows for label in ("itself", "float64")] == [
        True
    ] * 4
