""".pt2 files, timm's models, a model's revision and its attention."""

import json
import sys

import pytest
from PIL import Image

from tests.running import ROOT, contestant, missing

pytestmark = pytest.mark.xdist_group("sources")
# PyPI's torchvision has no operators for PyTorch's CPU build, and timm needs none of them.
WITH_TIMM = f"""
    import sys, types
    sys.path.append({str(ROOT / ".venv/timm")!r})
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("none")
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    contestant("torch")
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.filter, self.table = torch.nn.Conv2d(3, 4, 3), torch.nn.Embedding(9, 4)

        def forward(self, image, tokens):
            steps = torch.arange(tokens.shape[1], device=tokens.device).float()
            text = (self.table(tokens) * steps[:, None]).sum(1)
            return {"logits": self.filter(image).mean((2, 3)) + text}

    path, batch = tmp_path_factory.mktemp("pt2") / "net.pt2", torch.export.Dim("batch", max=8)
    example = torch.zeros(2, 3, 6, 6), torch.tensor([[3, 1, 8], [0, 5, 2]])
    free = {0: batch}, {0: batch, 1: torch.export.Dim("length")}
    torch.export.save(torch.export.export(Net(), example, dynamic_shapes=free), path)
    return path


@pytest.mark.slow
def test_an_exported_program_runs_at_the_sizes_that_it_allows(dlbench, exported, runtimes):
    words = ["--batch-size=4,9", "--sequence-length=7", "--framework=torch,onnxruntime"]
    rows = dlbench.rows_of("macro", exported, *words, "--output=r.jsonl", status=(0, 2))
    assert [row["verified"] for row in rows] == [True, True, False, False]
    assert "channels last" in rows[0]["route"]
    assert "to 8" in rows[2]["reason"]
    report = dlbench.run("report", "r.jsonl", "--verbose", status=(0, 2)).stdout
    assert "against the model in float64" in " ".join(report.split())


def test_other_files_are_refused_with_all_that_macro_takes(dlbench, exported):
    (dlbench.folder / "net.pt").write_bytes(b"PK")
    line = dlbench.refusal("macro", "net.pt")
    assert all(kind in line for kind in (".py", ".onnx", ".pt2", ".keras", "hf:NAME", "fcn5"))
    (dlbench.folder / "cut.pt2").write_bytes(exported.read_bytes()[:2000])
    assert "damaged" in dlbench.refusal("macro", "cut.pt2")
    (dlbench.folder / "bert").mkdir()
    assert "bert is a folder" in dlbench.refusal("macro", "hf:bert@v2")
    assert "module file" in dlbench.refusal("macro", exported, "--mode=train")
    assert "transformers" in dlbench.refusal("macro", exported, "--attention=sdpa")


@pytest.mark.others
def test_a_model_of_timm_gets_its_own_preprocessing(dlbench, runtimes):
    if not (ROOT / ".venv/timm").is_dir():
        missing("timm is not installed")
    (dlbench.folder / "photos").mkdir()
    for number in range(4):
        image = Image.effect_mandelbrot((300, 260), (-2, -1 - number, 1, 1), 50)
        image.save(dlbench.folder / f"photos/{number}.png")
    labels = f"--framework=torch@{dlbench.python_with(WITH_TIMM)},onnxruntime"
    words = [labels, "--inputs=photos", "--save=out"]
    rows = dlbench.rows_of("macro", "hf:timm/resnet18.a1_in1k@main", *words)
    assert [(row["verified"], row["quality"]) for row in rows] == [(True, 1)] * 2
    note = (dlbench.folder / "out/onnxruntime/README.md").read_text()
    assert "'crop_pct': 0.95" in note
    assert "`pixel_values` (float32, batch × 3 × 224 × 224)" in note


def test_a_revision_is_asked_of_the_hub(monkeypatch, tmp_path):
    contestant("torch")
    import huggingface_hub

    from dlbench.workloads.module.sources import open_source

    asked, folder = [], tmp_path / ("c0ffee" * 6)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))

    def download(name, file=None, revision=None, **_):
        asked.append((name, revision))
        (folder / "model.safetensors").touch()
        return folder / "config.json"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    source = open_source("hf:some/model@refs/pr/1")
    source.fetch()
    assert asked == [("some/model", "refs/pr/1"), ("some/model", folder.name)]
    assert (source.name, source.digest) == ("some/model@refs/pr/1", "c0ffeec0ffee")


@pytest.mark.slow
def test_attentions_are_compared_and_really_differ(dlbench, tmp_path):
    contestant("torch")
    import transformers

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 50}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "bert")
    words = ["--attention=sdpa,eager", "--sequence-length=8", f"--framework=torch@{sys.executable}"]
    fused, eager = dlbench.rows_of("explain", "hf:bert", *words)
    assert "sdpa attention" in fused["route"]
    assert "eager attention" in eager["route"]
    assert (eager["baseline"], eager["ratio"] > 0) == ("attention=sdpa", True)
    assert fused["operator_attention_s"]
    assert not eager.get("operator_attention_s")
