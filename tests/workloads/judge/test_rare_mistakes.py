"""Mistakes that show only beside a tiny weight, in a late call, or in a rare random branch."""

import pytest
from msgspec.structs import replace

from dlbench.results.rows import summarise
from tests.recorded import by, case, group, measured
from tests.workloads.judge.test_telling_inputs import outcomes

SCALED = """
F = nn.functional
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(32).eval(), nn.Linear(32, 32)
        self.gamma = nn.Parameter(1e-6 * torch.ones(32))
    def forward(self, x):
        return x + self.gamma * F.gelu(self.linear(self.norm(x)))
get_inputs = lambda: [torch.rand(8, 32)]
"""
FOLDING = """
class ModelNew(Model):
    def __init__(self):
        super().__init__()
        norm, linear = self.norm, self.linear
        scale = norm.weight / (norm.running_var + {epsilon}).sqrt()
        self.w = (linear.weight * scale).detach()
        self.b = linear(norm.bias - norm.running_mean * scale).detach()
    def forward(self, x):
        return x + self.gamma * F.{activation}(F.linear(x, self.w, self.b))
"""
RING = """
total, calls = np.zeros(8), 0
def {name}(x):
    global calls
    total[:] += x
    calls += 1
    result = total.copy()
    if calls % {period} == 0:
        total[:] = 0
    return result
get_inputs = lambda: [np.random.randn(8)]
"""


@pytest.mark.slow
def test_a_tiny_scale_hides_no_branch_and_an_epsilon_counts(judge):
    candidates = {
        "folded": FOLDING.format(epsilon=1e-5, activation="gelu"),
        "relu": FOLDING.format(epsilon=1e-5, activation="relu"),
        "no_epsilon": FOLDING.format(epsilon=0, activation="gelu"),
    }
    rows = judge(SCALED, candidates, library="torch", status=1)
    assert [row["verified"] for row in rows.values()] == [True, True, False, False]


def test_a_counter_that_matters_only_in_a_late_call_is_followed(judge):
    periods = {"same": 100, "never": 10**6, "late": 101}
    candidates = {label: RING.format(name="candidate", period=n) for label, n in periods.items()}
    rows = judge(RING.format(name="reference", period=100), candidates, status=1)
    assert outcomes(rows) == {"same": "right", "never": "state", "late": "state"}


def test_a_reference_that_is_seldom_random_verifies_nothing(judge):
    problem = """
    reference = lambda x: x + (np.random.rand() > 0.02) * np.tanh(x)
    get_inputs = lambda: [np.random.randn(64)]
    """
    rows = judge(problem, {"always": "candidate = lambda x: x + np.tanh(x)"}, status=(1, 2))
    assert (rows["reference"]["status"], rows["always"]["verified"]) == ("ok", False)


@pytest.mark.parametrize(("digest", "verified"), [("a file's", False), ("", True)])
def test_a_file_that_fails_its_own_check_verifies_nothing(digest, verified):
    reference = case(measured("reference", (), "wrong-result", "values"), "problem", kind="judge")
    reference = replace(reference, entry=replace(reference.entry, source_digest=digest))
    _, row = summarise(group(reference, case(by("numpy", 1), "problem", kind="judge")))
    assert row.verified == verified
