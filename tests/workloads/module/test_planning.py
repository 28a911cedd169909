"""What is refused before anything runs, and what a plan holds."""

import ast
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.workloads.literals import parameter

SOURCE = "N = 4\nshape = (2,)\nclass Model: ...\ndef get_inputs(): ...\n"


@pytest.mark.parametrize(
    ("source", "words", "cause"),
    [
        ("class Model: ...", [], "own.py: must also define get_inputs()"),
        ("class Model(:", [], "own.py:1:"),
        (SOURCE, ["--param=shapes=1"], "has no variable shapes; did you mean shape?"),
        (SOURCE, ["--param=N=open('x')"], "neither a word nor a literal"),
        (SOURCE, ["--param=N=1", "--param=N=2"], "N comes twice"),
        (SOURCE, ["--param=batch_size=0"], "0 is less than 1"),
        (SOURCE, ["--sequence-length=8"], "has no variable sequence_length"),
        (SOURCE, ["--inputs=own.py"], "has no tokenizer"),
        (SOURCE, ["--inputs=cut.npz"], "cut.npz: is cut short"),
        (SOURCE, ["--inputs=absent.npz"], "absent.npz: No such file"),
        (SOURCE, ["--epochs=1"], "it is for macro fcn5"),
    ],
)
def test_refusals(dlbench, source, words, cause):
    (dlbench.folder / "own.py").write_text(source)
    np.savez(dlbench.folder / "whole.npz", a=np.ones(2), b=np.ones(3))
    (dlbench.folder / "cut.npz").write_bytes((dlbench.folder / "whole.npz").read_bytes()[:99])
    assert cause in dlbench.refusal("macro", "own.py", "--framework=numpy", *words)


def test_int8_is_refused_for_built_in_kernels_and_a_bare_hub_name_gets_its_prefix(dlbench):
    assert "int8 is for your own models" in dlbench.refusal(
        "micro", "gemm", "--framework=numpy:int8"
    )
    assert "write hf:some/Model" in dlbench.refusal("macro", "some/Model")


def test_a_suite_finds_files_and_folders_beside_itself(dlbench):
    folder = dlbench.folder / "suite" / "Tiny.v2"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text('{"model_type": "bert", "vocab_size": 9}')
    (folder / "model.safetensors").touch()
    (folder.parent / "own.py").write_text(SOURCE)
    (folder.parent / "s.toml").write_text(
        '[[benchmark]]\nmacro = "hf:Tiny.v2"\nframework = "torch"\n'
        '[[benchmark]]\nmacro = "own.py"\nframework = "torch"\nparam.shape = ["(1, 2)", "(3,)"]\n'
    )
    lines = dlbench.run("run", "suite/s.toml", "--dry-run", "--format=jsonl").stdout.splitlines()
    cases = [json.loads(line)["case"].partition("/mode")[0] for line in lines]
    assert cases == [
        "Tiny.v2/batch_size=1/sequence_length=128",
        "own/shape=(1, 2)",
        "own/shape=(3,)",
    ]


literals = st.recursive(
    st.integers(-(10**6), 10**6) | st.booleans() | st.floats(-1e6, 1e6),
    lambda items: st.lists(items, max_size=3) | st.lists(items, max_size=3).map(tuple),
    max_leaves=5,
)


@given(st.lists(literals, min_size=1, max_size=3))
def test_a_list_of_literals_comes_back_as_it_was(values):
    name, parsed = parameter("Shape=" + ",".join(map(repr, values)))
    assert (name, [ast.literal_eval(str(own)) for own in parsed]) == ("Shape", values)
