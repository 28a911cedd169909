"""`dlbench explain` in the real frameworks."""

import json
import shlex

import pytest

from dlbench import load
from dlbench.report.reproducing import micro_commands
from dlbench.results.collection import read_source
from tests.running import contestant

NET = """
from dlbench.layers import *
body = [Conv(8, 3, pad=1, bias=False), BatchNorm()]
layers = [Conv(8, 3), ReLU(), Residual(body), MaxPool(2, 2), Flatten(), Dense(4)]
MODEL = Model((3, 8, 8), layers, batch_size=4)
"""
WORDS = """
from dlbench.layers import *
MODEL = Model((3,), [Embedding(11, 6), LSTM(5, layers=2), Dense(11)], clip_norm=5, batch_size=4)
"""
BRIEF = ["--budget", "0.02", "--replicates", "1", "--threads", "1"]


@pytest.mark.parametrize(
    ("framework", "source"),
    [
        pytest.param("mxnet", NET, id="images-mxnet"),
        pytest.param("mxnet", WORDS, id="words-mxnet"),
        pytest.param("torch", NET, id="images-torch", marks=pytest.mark.slow),
        pytest.param("torch", WORDS, id="words-torch", marks=pytest.mark.slow),
        pytest.param("tensorflow", NET, id="images-tensorflow", marks=pytest.mark.slow),
        pytest.param("tensorflow", WORDS, id="words-tensorflow", marks=pytest.mark.exhaustive),
    ],
)
def test_every_kernel_is_verified_and_the_parts_do_the_steps_work(dlbench, framework, source):
    contestant(framework)
    (dlbench.folder / "net.py").write_text(source)
    options = ["--framework", framework, "--mode", "train,infer", "--output", "run.jsonl"]
    text = dlbench.run("explain", "net.py", *options, *BRIEF).stdout
    rows = load(dlbench.folder / "run.jsonl")
    assert all(row["verified"] for row in rows)
    for step in (row for row in rows if "layers" not in row):
        parts = [row for row in rows if row["group"] == step["group"] and row.get("calls")]
        assert {row["execution"] for row in parts if row["benchmark"] != "sgd"} == {
            step["execution"]
        }
        # The step counts its work from its layers, and each kernel from its own shapes.
        heavy = [row for row in parts if row["benchmark"] in ("gemm", "conv", "rnn")]
        assert sum(row["calls"] * row["flops"] for row in heavy) == step["flops"]
    assert text.count("\n  unaccounted") == 2
    assert "    dlbench micro " in text


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "mxnet"])
def test_each_kernels_command_plans_the_same_case(dlbench, framework):
    contestant(framework)
    (dlbench.folder / "net.py").write_text(NET)
    dlbench.run("explain", "net.py", "--framework", framework, "--output", "run.jsonl", *BRIEF)
    parts = [row for row in read_source(dlbench.folder / "run.jsonl", print).rows if row.in_step][
        1:
    ]
    suite = []
    for part in parts:
        _, _, kernel, *options = shlex.split(*micro_commands([part]))
        keys = [flag[2:].replace("-", "_") for flag in options[::2]]
        suite += ["[[benchmark]]", f'micro = "{kernel}"']
        suite += [f'{key} = "{value}"' for key, value in zip(keys, options[1::2], strict=True)]
    (dlbench.folder / "again.toml").write_text("\n".join(suite))
    output = dlbench.run("run", "again.toml", "--format", "jsonl", *BRIEF).stdout
    for part, row in zip(parts, map(json.loads, output.splitlines()), strict=True):
        assert {key: row[key] for key in part.entry.parameters} == part.entry.parameters
        assert row["route"] == part.route


@pytest.mark.slow
def test_a_kernel_that_is_wrong_gets_no_time_and_costs_no_other(dlbench):
    contestant("torch")
    (dlbench.folder / "net.py").write_text(NET)
    # The step adds in place, so only the kernel meets this.
    python = dlbench.python_with("import torch\ntorch.add = torch.sub")
    result = dlbench.run("explain", "net.py", "--framework", f"torch@{python}", *BRIEF, status=1)
    assert "counts as unaccounted. wrong-result" in " ".join(result.stdout.split())
    assert "convolution" in result.stdout


@pytest.mark.slow
def test_versus_names_the_framework_and_takes_autograds_entry_off(dlbench):
    contestant("torch")
    (dlbench.folder / "net.py").write_text(WORDS)
    options = ["--framework", "mine=torch", "--mode", "train,infer", "--versus", "mode"]
    text = dlbench.run("explain", "net.py", *options, *BRIEF, "--output", "run.jsonl").stdout
    assert "framework mine;" in " ".join(text.split())
    rows = load(dlbench.folder / "run.jsonl")
    [empty] = [row for row in rows if row.get("calls") == 0]
    for row in (row for row in rows if row.get("calls")):
        entry_s = empty["time_s"] * (row["pass"] != "forward")
        assert row["in_step_s"] == pytest.approx(row["calls"] * (row["time_s"] - entry_s))


def test_a_step_that_makes_no_sense_has_no_kernels(dlbench):
    contestant("torch")
    (dlbench.folder / "net.py").write_text(NET.replace("Dense(4)", "BatchNorm(), Dense(4)"))
    [row] = dlbench.rows_of("explain", "net.py", "--framework=torch", "--batch-size=1", status=2)
    assert row["status"] == "unsupported"
    assert "Warning" not in dlbench.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["resnet", "--framework", "numpy"], "only the steps of torch, tensorflow, mxnet and jax"),
        (["resnett"], "did you mean"),
        (["fcn5", "--epochs", "2"], "it is for macro"),
    ],
)
def test_refusals(dlbench, words, cause):
    assert cause in dlbench.refusal("explain", *words)
