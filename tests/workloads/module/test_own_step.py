"""A module file's own targets, loss and optimiser."""

import pytest

from dlbench.errors import Crash, Unsupported

pytestmark = pytest.mark.xdist_group("own-step")
STEP = """
    def Model():
        return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))
    def get_inputs():
        return [torch.randn(4, 6)]
    def get_targets():
        return [torch.randint(3, (4,))]
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))
    def optimizer(parameters):
        return torch.optim.Adagrad([p for p in parameters if p.ndim > 1], 0.01)
"""


@pytest.mark.slow
def test_it_is_timed_and_its_update_is_checked(module, dlbench):
    plant = """
        import torch
        real = torch.optim.Adagrad.__init__
        torch.optim.Adagrad.__init__ = lambda self, weights, lr: real(self, weights, 1.05 * lr)
    """
    labels = f"--framework=torch,torch:bfloat16,hasty=torch@{dlbench.python_with(plant)}"
    rows = module(STEP, "--mode=train", "--batch-size=6", labels, status=1)
    assert [row["verified"] for row in rows] == [True, True, False]
    assert rows[1]["route"] == "autocast, the file's loss, Adagrad, eager"
    assert "did not change as the optimiser" in rows[2]["reason"]


@pytest.mark.exhaustive
def test_it_is_compiled_and_explained(module):
    rows = module(STEP, "--mode=train", "--framework=torch,torch:compiled", command="explain")
    assert [(row["verified"], row["execution"]) for row in rows] == [
        (True, "eager"),
        (True, "compiled"),
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("optimizer = torch.optim.SGD(Model().parameters())", "optimizer must be a function"),
        ("optimiser = optimizer; del optimizer", "rename optimiser"),
        ("optimizer = torch.optim.LBFGS", "several passes"),
        ("loss = nn.CrossEntropyLoss(reduction='none')", "a tensor of one value"),
    ],
)
def test_a_step_that_cannot_be_taken_is_not_replaced(study, change, cause):
    with pytest.raises((Crash, Unsupported), match=cause):
        study(f"{STEP}    {change}", training=True)


def test_an_optimisers_own_rounding_loosens_no_check_of_the_gradients(study):
    muon = "optimizer = lambda weights: torch.optim.Muon([w for w in weights if w.ndim > 1])"
    found = study(f"{STEP}    {muon}", training=True)
    assert (found.narrow, found.doubt) == ("", "")


def test_targets_need_a_loss(dlbench):
    source = "def Model(): ...\ndef get_inputs(): ...\ndef get_targets(): ...\n"
    (dlbench.folder / "own.py").write_text(source)
    assert "no loss(output, *targets)" in dlbench.refusal("macro", "own.py", "--mode=train")
