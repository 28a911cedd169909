"""Users' models with --device cuda:N: on the doubles, and then on hardware (`pytest -m gpu`)."""

import json

import pytest

from dlbench.errors import InputError
from dlbench.system.cuda import gpu_uuid
from tests.frameworks import posing_cuda
from tests.frameworks.onnx_files import Text, normal, write
from tests.running import contestant

ATTENDING = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(16, 16).cuda()

    def forward(self, x):
        x = self.dense(x) + torch.arange(16, device="cuda") / 16
        return nn.functional.scaled_dot_product_attention(x, x, x)

def get_inputs():
    return [torch.randn(16, 2, 4, 16, device="cuda")]
"""
MIXED = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv2d(8, 64, 3), nn.LSTM(64, 64, batch_first=True)
        self.dense = nn.Linear(64, 10)

    def forward(self, x):
        return self.dense(self.lstm(self.conv(x).tanh().mean(3).transpose(1, 2))[0])

def get_inputs():
    return [torch.randn(16, 8, 16, 16)]
"""


@pytest.fixture
def posing(dlbench, doubles):
    """The option that names an ONNX Runtime whose CUDA provider lacks some operators."""
    python = contestant("onnxruntime").python
    dlbench.variables["LD_LIBRARY_PATH"] = str(doubles)

    def option(*lacks):
        code = f"import runpy; runpy.run_path({posing_cuda.__file__!r})['pose'](lacks={lacks})"
        return f"--framework=onnxruntime@{dlbench.python_with(code, python)}"

    return option


def test_a_row_names_its_gpu_its_fall_backs_and_what_explain_cannot_do(dlbench, posing):
    words = [Text().write(dlbench.folder), "--device=cuda:1", posing("Cast"), "--output=r.jsonl"]
    # The posing provider launches nothing, so it has no device time.
    [row] = dlbench.rows_of("explain", *words, "--sequence-length=4", "--metric=wall")
    assert (row["verified"], row["fall_backs"]) == (True, "1 Cast on the CPU")
    assert not [name for name in row if name.startswith("operator_")]
    text = " ".join(dlbench.run("report", "r.jsonl", "--verbose").stdout.split())
    assert "onnxruntime falls back: 1 Cast on the CPU." in text
    assert "its time is not split by operator" in text


def test_the_usual_contestants_are_those_that_have_a_gpu(dlbench):
    contestant("torch"), contestant("onnxruntime")
    (dlbench.folder / "own.py").write_text(MIXED)
    (dlbench.folder / "s.toml").write_text('[[benchmark]]\nmacro = "own.py"\ndevice = "cuda:0"\n')
    lines = dlbench.run("run", "s.toml", "--dry-run", "--format=jsonl").stdout
    assert [json.loads(line)["label"] for line in lines.splitlines()] == ["torch", "onnxruntime"]


@pytest.mark.exhaustive
def test_a_file_that_names_cuda_is_exported_at_the_opset_that_stays_on_the_gpu(dlbench, posing):
    contestant("torch")
    (dlbench.folder / "own.py").write_text(ATTENDING)
    [row] = dlbench.rows_of("macro", "own.py", "--device=cuda:0", posing("Attention"))
    assert (row["verified"], row["fall_backs"]) == (True, None)


@pytest.fixture
def on_hardware(dlbench):
    try:
        gpu_uuid(0)
    except InputError as error:
        pytest.skip(str(error))

    def rows(command, source, framework, *words):
        contestant(framework)
        if not source.endswith(".onnx"):
            (dlbench.folder / "own.py").write_text(source)
            source = "own.py"
        words = ["--device=cuda:0", f"--framework={framework}", *words]
        found = dlbench.rows_of(command, source, *words, status=(0, 1))
        if found[0]["status"] == "unavailable":
            pytest.skip(found[0]["reason"])
        assert [(row["reason"], row["verified"]) for row in found] == [(None, True)] * len(found)
        return found

    return rows


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
class TestOnHardware:
    @pytest.mark.parametrize("framework", ["torch", "onnxruntime"])
    @pytest.mark.parametrize("source", [MIXED, ATTENDING], ids=["mixed", "attending"])
    def test_float32_is_strict_and_float16_is_real(self, on_hardware, source, framework):
        wide, narrow = on_hardware("macro", source, framework, "--dtype=float32,float16")
        assert wide["error"] < 2e-5 < narrow["error"]

    def test_a_training_step_verifies(self, on_hardware):
        on_hardware("macro", MIXED, "torch", "--mode=train")

    def test_an_operator_that_only_the_cpu_has_is_named(self, on_hardware, tmp_path):
        graph = "(float[4, 8, 8] x) => (float[4] y) { z = MatMul(x, w) y = Det(z) }"
        [row] = on_hardware("macro", write(tmp_path, graph, w=normal(8, 8)), "onnxruntime")
        assert row["fall_backs"] == "1 Det on the CPU"

    def test_explain_gives_pytorchs_kernels_to_their_operators(self, on_hardware):
        [row] = on_hardware("explain", MIXED, "torch")
        assert {"operator_convolution_s", "operator_recurrent_s"} <= row.keys()
