"""Quality on what a model is for, and the choice that a sweep ends in."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from dlbench.checking.quality import COSINE, TOP1, agreement, usual_measure
from dlbench.checking.reference import NamedOutput
from dlbench.specs.module import ModuleJob
from dlbench.stats.shares import is_shown, samples_to_show
from dlbench.worker.modules.onnx_reference import _most_tokens
from dlbench.worker.modules.samples import own_arrays
from dlbench.workloads.module.quality import Quality
from tests.running import missing


def measure_of(**shapes):
    found = usual_measure([NamedOutput(name, "float32", own, None) for name, own in shapes.items()])
    return found and found.name


def test_a_measure_must_account_for_every_output():
    assert measure_of(logits=(2, 9, 50), encoder_last_hidden_state=(2, 9, 8)) == TOP1
    assert measure_of(token_embeddings=(2, 9, 8), sentence_embedding=(2, 8)) == COSINE
    assert measure_of(logits=(2, 100, 92), pred_boxes=(2, 100, 4)) is None
    assert measure_of(logits=(2, 19, 64, 64)) is measure_of(last_hidden_state=(2, 9, 8)) is None


def test_padding_makes_no_choice_and_a_ranker_chooses_between_neighbours():
    measure = usual_measure([NamedOutput("logits", "float32", (1, 3, 2), None)])
    inputs, right = {"attention_mask": np.array([[1, 1, 0]])}, np.array([[[0.0, 1]] * 3])
    ours, theirs = ([measure.answers([own], inputs)] for own in (right * [[1], [-1], [-1]], right))
    assert agreement(TOP1, ours, theirs) == (0.5, 2)
    scores = np.array([[1.0], [2], [3], [4]])
    ours, theirs = ([measure.answers([own], {})] for own in (scores[[0, 1, 3, 2]] + 9, scores))
    assert agreement(TOP1, ours, theirs) == (0.5, 2)


def test_a_share_that_is_really_too_low_is_shown_at_most_one_time_in_twenty():
    shares = np.random.default_rng(0).binomial(256, 0.95, 4000) / 256
    assert 0.01 < np.mean([is_shown(share, 256, 0.95) for share in shares]) < 0.05
    assert (samples_to_show(1, 0.95), samples_to_show(0.95, 0.95)) == (59, None)


def test_too_few_samples_are_said_with_the_number_that_would_do():
    assert Quality(TOP1, 1, 0.95, 20, 20).doubt(32).endswith("that takes about 91")
    assert Quality(COSINE, 0.999, 0.98, 3, 3).doubt(0).endswith("that takes about 16")
    assert Quality(TOP1, 1, 0.95, 59, 59).doubt(0) == Quality(TOP1, 0.5, 0.95, 4, 4).doubt(0) == ""


def test_the_tokens_of_one_sample_pass_nothing():
    assert Quality(TOP1, 1, 0.95, 1, 100).doubt(0).endswith("that takes about 16")


@pytest.mark.parametrize("size", [1, 7, 256])
def test_sorted_arrays_are_sampled_from_all_over(tmp_path, size):
    np.savez(tmp_path / "x.npz", x=np.arange(1001))
    source = own_arrays(ModuleJob("onnx", "", arrays=str(tmp_path / "x.npz")), size)
    drawn = np.concatenate([source.draw(n)["x"] for n in range(1001)])
    assert sorted(drawn[:1001]) == list(range(1001))
    assert 0.35 < np.mean(drawn[:256] >= 500) < 0.65


def test_an_onnx_files_texts_are_cut_where_its_tokenizer_says(tmp_path):
    (tmp_path / "tokenizer.json").touch()
    job = ModuleJob("onnx", str(tmp_path / "model.onnx"))
    assert _most_tokens(job) == 512
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 64}')
    assert _most_tokens(job) == 64


# Its error is large, in a part of the output that nobody reads.
OWN = """
batch_size = 8
class Model(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
    def forward(self, x):
        return {"used": super().forward(x), "noise": (x * 999).sin()}
get_inputs = lambda: [torch.randn(batch_size, 4)]
def quality(output, expected):
    return ((output["used"] - expected["used"]).abs() < 0.1).float().mean()
"""


def test_a_files_own_quality_decides_and_a_sweep_ends_in_a_choice(dlbench, module):
    words = ["--framework=torch:bfloat16", "--batch-size=8,4096", "--output=r.jsonl"]
    rows = module(OWN, *words, "--replicates=2")
    for row in rows:
        assert (row["quality"], row["quality_measure"], row["verified"]) == (1, "own", True)
        assert row["error"] > 0.5
    answer = " ".join(dlbench.run("report", "r.jsonl").stdout.split())
    assert "lowest latency" in answer
    assert "batch size 4096 (" in answer.partition("highest throughput")[2]


@pytest.mark.slow
def test_a_given_max_error_counts_too_and_few_samples_pass_nothing(dlbench, module):
    [row] = module(OWN, "--framework=torch:bfloat16", "--max-error=0.1")
    assert (row["quality"], row["verified"]) == (1, False)
    np.savez(dlbench.folder / "few.npz", x=np.random.default_rng(0).random((24, 4)))
    [row] = module(OWN, "--framework=torch:bfloat16", "--inputs=few.npz", "--output=r.jsonl")
    assert (row["quality"], row["verified"]) == (1, False)
    assert "24 different samples cannot show" in " ".join(
        dlbench.run("report", "r.jsonl").stdout.split()
    )


POOLINGS = """
import json, sys, torch, transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.hub import HubLoader

words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdq"]
transformers.BertTokenizer(dict(zip(words, range(99))), do_lower_case=False).save_pretrained("bert")
sizes = dict(num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, hidden_size=8)
transformers.BertModel(transformers.BertConfig(vocab_size=10, **sizes)).save_pretrained("bert")
texts, errors = ("a b c d a b c d a", "c", "d a b"), {}
for name, modes, pools_prompt, steps in [
    ("cls", "cls", True, [modules.Dense(8, 5), modules.Normalize()]),
    ("max", ("max", "mean_sqrt_len_tokens"), True, [modules.LayerNorm(16)]),
    ("prompted", ("mean", "weightedmean", "lasttoken"), False, []),
]:
    parts = [modules.Transformer("bert", max_seq_length=8), modules.Pooling(8, modes, pools_prompt)]
    prompt = {} if pools_prompt else dict(prompts={"q": "q q "}, default_prompt_name="q")
    theirs = SentenceTransformer(modules=parts + steps, device="cpu", **prompt)
    theirs.save(name, create_model_card=False)
    loader = HubLoader(ModuleJob("hub", name, 3, texts=texts, may_vary=True), ".")
    program = loader.build()
    inputs = {k: torch.tensor(v) for k, v in loader.samples(program).draw(0).items()}
    ours = program.module.eval()(**inputs)["sentence_embedding"].detach().numpy()
    errors[name] = float(abs(ours - theirs.encode(list(texts))).max())
print(json.dumps(errors))
"""


@pytest.mark.slow
def test_each_pooling_gives_what_the_library_gives(tmp_path):
    if not importlib.util.find_spec("sentence_transformers"):
        missing("sentence-transformers is not installed")
    done = subprocess.run(
        [sys.executable, "-c", POOLINGS],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "HF_HUB_OFFLINE": "1"},
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == pytest.approx({"cls": 0, "max": 0, "prompted": 0}, abs=1e-5)
