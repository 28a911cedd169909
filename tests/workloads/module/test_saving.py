"""`--save`: what is written, that it runs elsewhere, and that nothing is lost."""

import shutil

import numpy as np
import pytest

from dlbench.errors import OptionError
from dlbench.workloads.module.saving import Saver
from tests.workloads.module.deploying import run_saved

NET = """
batch_size, seq_len = 1, 6
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 32)
        self.layer.weight.data, self.layer.bias.data = torch.eye(32), torch.ones(32)
    def forward(self, frames):
        return {"summary": self.layer(frames).mean(1) %s}
get_inputs = lambda: [torch.randn(batch_size, seq_len, 32)]
"""


@pytest.mark.slow
def test_each_saved_file_takes_other_shapes_without_dlbench(dlbench, module, bare):
    labels = "torch,onnxruntime,onnxruntime:int8,openvino,openvino:int8"
    module(NET % "", f"--framework={labels}", "--save=out", "--replicates=1")
    saved = sorted((dlbench.folder / "out").iterdir())
    assert [own.name for own in saved] == [
        "onnxruntime",
        "onnxruntime-int8",
        "openvino",
        "openvino-int8",
    ]
    for folder in saved:
        for shape in [(3, 11, 32), (2, 2, 32)]:
            frames = np.random.default_rng(0).uniform(-1, 1, shape).astype("f4")
            [(name, found)] = run_saved(bare, folder, {"frames": frames}).items()
            within = 0.05 if "int8" in folder.name else 1e-5
            assert (name, found) == ("summary", pytest.approx(frames.mean(1) + 1, abs=within))
        assert not any(bytes(dlbench.folder) in file.read_bytes() for file in folder.iterdir())
    assert "never overwritten" in dlbench.refusal("macro", "own.py", "--save=out")


@pytest.mark.slow
@pytest.mark.parametrize("branch", ["len(frames) == 1", "frames.shape[0] > 8"])
def test_a_size_that_the_model_branches_on_stays_fixed(dlbench, module, runtimes, branch):
    source = NET % f"* (2 if {branch} else 1)"
    [row] = module(source, "--framework=onnxruntime", "--save=out", "--batch-size=4")
    assert row["verified"]
    assert (
        "(float32, 4 × length × 32)" in (dlbench.folder / "out/onnxruntime/README.md").read_text()
    )


@pytest.mark.slow
def test_an_unverified_file_is_not_advised_and_a_resumed_run_keeps_its_terms(dlbench, runtimes):
    source = NET.replace("summary", "logits") % ""  # Two samples cannot show its quality.
    (dlbench.folder / "own.py").write_text(f"import torch\nfrom torch import nn{source}")
    np.savez(dlbench.folder / "few.npz", frames=np.random.default_rng(0).random((2, 6, 32)))
    words = ["macro", "own.py", "--framework=onnxruntime:int8", "--inputs=few.npz"]
    words += ["--budget=0.05", "--replicates=1", "--save=out", "--output=r.jsonl"]
    assert "No saved file is recommended" in " ".join(dlbench.run(*words).stdout.split())
    for option, value in [("--max-error", "0.5"), ("--min-quality", "0.9"), ("--save", "new")]:
        others = [word for word in words if not word.startswith(option)]
        assert f"another {option}" in dlbench.refusal(*others, option, value, "--resume")


def test_what_could_not_be_saved_is_refused_before_it_is_measured(dlbench, runtimes):
    (dlbench.folder / "own.py").write_text(NET % "")
    for words, cause in [
        (["--save=own.py/out"], "no folder that can be written"),
        (["--save=out", "--framework=torch"], "have a file to deploy"),
        (["--save=out", "--mode=train"], "mode infer"),
    ]:
        assert cause in dlbench.refusal("macro", "own.py", *words)
    with pytest.raises(OptionError, match="relabel"):
        Saver(dlbench.folder, False).require_room(["a:b", "a-b"])


def test_cases_share_a_file_that_is_the_same_and_nothing_is_overwritten(tmp_path):
    (file := tmp_path / "model").write_text("one")
    saver, out = Saver(tmp_path / "out", False), tmp_path / "out/ort-int8"
    assert [saver.save("ort:int8", c, {"m": file}, "note ", c) for c in "ab"] == [out, out]
    file.write_text("two")
    assert saver.save("ort:int8", "n=2", {"m": file}, "", "") == out / "n=2"
    with pytest.raises(OSError, match="exists"):
        Saver(tmp_path / "out", False).save("ort:int8", "", {"m": file}, "", "")
    assert [(out / name).read_text() for name in ("m", "README.md", "n=2/m")] == [
        "one",
        "note ab",
        "two",
    ]


def test_a_failed_save_leaves_nothing(tmp_path, monkeypatch):
    def fill_the_disk(source, target):
        target.write_text("half")
        raise OSError(28, "No space left on device")

    (file := tmp_path / "model").write_text("whole")
    monkeypatch.setattr(shutil, "copyfile", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        Saver(tmp_path / "out", False).save("ort", "", {"m": file}, "", "")
    assert not list((tmp_path / "out").iterdir())
