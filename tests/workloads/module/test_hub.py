"""Real models from the hub, and how it fails."""

import http.server
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from tests.running import missing
from tests.workloads.module.deploying import note_code, run_saved

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def hub(dlbench):
    """Gives a model's cached folder, with only its config unless it has run before."""
    from dlbench.errors import InputError
    from dlbench.workloads.module.hub import locate

    def folder(name):
        try:
            return locate(name)
        except InputError as error:
            return missing(str(error))

    return folder


TEXTS = [" ".join(["Words come and go."] * (1 + n % 9) + [str(n)]) for n in range(60)]
# Prepares some inputs by a note's lines, and gives what the model's own library makes of them.
BY_THE_LIBRARY = """
import os, sys, numpy as np
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
{preparing}
{making}
for number, given in enumerate({samples!r}):
    np.savez(f"{{sys.argv[1]}}/sample{{number}}", right=expected(*given), **prepare(*given))
"""


def assert_like_the_library(dlbench, bare, label, making, samples, output):
    saved = dlbench.folder / "out" / label
    code = BY_THE_LIBRARY.format(preparing=note_code(saved)[1], making=making, samples=samples)
    subprocess.run([sys.executable, "-c", code, dlbench.folder], cwd=saved, check=True)
    for number in range(len(samples)):
        inputs = dict(np.load(dlbench.folder / f"sample{number}.npz"))
        right = inputs.pop("right")
        assert run_saved(bare, saved, inputs) == {
            output: pytest.approx(right, abs=1e-3 * float(abs(right).max()))
        }


@pytest.mark.slow
def test_minilm_goes_from_a_table_to_the_librarys_embeddings(dlbench, hub, bare):
    hub(MINILM)
    (dlbench.folder / "texts.csv").write_text("".join(f"{t}\r\n" for t in ["text", *TEXTS]))
    labels = "--framework=torch,onnxruntime:int8,openvino"
    words = ["--inputs=texts.csv", "--batch-size=4", labels, "--save=out", "--output=r.jsonl"]
    rows = dlbench.rows_of("macro", f"hf:{MINILM}", *words, "--replicates=1")
    assert [(row["error"] < 1e-5, row["quality"] > 0.9999) for row in rows] == [
        (True, True),
        (False, False),
        (True, True),
    ]
    assert all(row["quality_measure"] == "cosine" and row["quality"] > 0.8 for row in rows)
    assert "a mix of 6 batches" in " ".join(
        dlbench.run("report", "r.jsonl", "--verbose").stdout.split()
    )
    making = (
        f"import sentence_transformers as s\nexpected = s.SentenceTransformer({MINILM!r}).encode"
    )
    samples = [[TEXTS[:3]], [["Too long. " * 200]]]
    assert_like_the_library(dlbench, bare, "openvino", making, samples, "sentence_embedding")


@pytest.mark.slow
def test_a_cross_encoder_gives_the_librarys_scores(dlbench, hub, bare):
    hub(name := "cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = "".join(json.dumps({"q": "What goes?", "p": text}) + "\n" for text in TEXTS[:8])
    (dlbench.folder / "pairs.jsonl").write_text(pairs)
    words = ["--inputs=pairs.jsonl", "--column=q,p", "--framework=onnxruntime", "--save=out"]
    [row] = dlbench.rows_of("macro", f"hf:{name}", *words, "--replicates=1")
    assert (row["verified"], row["quality"], row["quality_measure"]) == (True, 1, "top-1")
    making = f"from sentence_transformers import CrossEncoder\nmodel = CrossEncoder({name!r})\n"
    making += "expected = lambda *sides: model.predict(list(zip(*sides)))[:, None]"
    samples = [[["Who?", "What goes?", "Why"], TEXTS[:3]], [["Which?"], ["Too long. " * 200]]]
    assert_like_the_library(dlbench, bare, "onnxruntime", making, samples, "logits")


@pytest.mark.slow
def test_resnet_50_on_a_folder_of_images(dlbench, hub, runtimes):
    hub("microsoft/resnet-50")
    (dlbench.folder / "photos").mkdir()
    for number in range(3):
        Image.effect_mandelbrot((300, 200 + 50 * number), (-2, -1, 1, number), 50).save(
            dlbench.folder / f"photos/{number}.png"
        )
    rows = dlbench.rows_of("macro", "hf:microsoft/resnet-50", "--inputs=photos", "--replicates=1")
    assert [(row["verified"], row["quality"]) for row in rows] == [(True, 1)] * 3


@pytest.mark.slow
def test_sounds_keep_their_own_lengths(dlbench):
    transformers = pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(hidden_size=16, conv_dim=[8] * 7, **sizes)
    for part in (transformers.Wav2Vec2ForCTC(config), transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(dlbench.folder / "Tiny")
    (dlbench.folder / "sounds").mkdir()
    for number in (1, 2, 3):
        noise = np.random.default_rng(number).integers(-999, 999, 4000 * number, "i2")
        wavfile.write(dlbench.folder / f"sounds/{number}.wav", 8000, noise)
    dlbench.rows_of("macro", "hf:Tiny", "--inputs=sounds", "--framework=torch", "--output=r.jsonl")
    about = " ".join(dlbench.run("report", "r.jsonl", "--verbose").stdout.split())
    assert "a mix of 3 batches at their own sizes, the largest as input_values (1x24000)" in about


@pytest.mark.slow
def test_an_export_is_kept_until_the_model_changes_and_a_missing_head_is_left_off(
    dlbench, runtimes
):
    transformers = pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(hidden_size=16, vocab_size=99, **sizes)

    def save():
        model = transformers.BertModel(config, add_pooling_layer=False)
        model.save_pretrained(dlbench.folder / "Tiny")
        path = dlbench.folder / "Tiny/config.json"
        path.write_text(path.read_text().replace("BertModel", "BertForMaskedLM"))
        return model.num_parameters()

    def exports_s():
        rows = dlbench.rows_of("macro", "hf:Tiny", "--framework=onnxruntime,openvino")
        assert [(row["verified"], row["parameters"]) for row in rows] == [(True, weights)] * 2
        return [row["export_s"] for row in rows]

    weights = save()
    first = exports_s()
    assert exports_s() == first
    save()
    assert exports_s() != first


@pytest.mark.slow
def test_a_language_model_in_a_folder_infers_and_trains(dlbench):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=99, n_positions=12)
    transformers.GPT2LMHeadModel(config).save_pretrained(dlbench.folder / "Tiny")
    rows = dlbench.rows_of("macro", "hf:Tiny", "--mode=infer,train", "--framework=torch")
    assert [(row["verified"], row["sequence_length"]) for row in rows] == [(True, 12)] * 2
    assert rows[0]["top1_agreement"] == 1


@pytest.mark.slow
def test_no_code_of_a_repository_runs_and_damaged_weights_are_named(dlbench):
    folder = dlbench.folder / "model"
    folder.mkdir()
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    (folder / "model.safetensors").write_bytes(b"cut")
    own_code = {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    for kind, cause in [("novel", "runs no code from a repository"), ("bert", "damaged")]:
        (folder / "config.json").write_text(json.dumps({"model_type": kind, **own_code}))
        [row] = dlbench.rows_of("macro", "hf:model", "--framework=torch", status=(1, 2))
        assert cause in row["reason"]
    assert not (folder / "ran").exists()


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        gated = "gated" in self.path
        self.send_response(403 if gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if gated else "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "offline", "cause"),
    [
        ("some/gated", "0", "is gated; accept its terms"),
        ("some/unknown", "0", "is not on the hub, or is private"),
        ("some/unknown", "1", "the hub cannot be reached"),
        ("./no/such/folder", "0", "neither a folder nor the name of a model"),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_line(dlbench, name, offline, cause):
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        dlbench.prefix = [
            "env",
            f"HF_ENDPOINT=http://127.0.0.1:{server.server_port}",
            f"HF_HOME={dlbench.folder}",
            f"HF_HUB_OFFLINE={offline}",
        ]
        try:
            assert cause in dlbench.refusal("macro", f"hf:{name}")
        finally:
            server.shutdown()
