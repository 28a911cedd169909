"""Real models from the hub, and how it fails."""

import http.server
import json
import threading

import pytest

from tests.running import missing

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


@pytest.mark.slow
def test_minilm_on_the_users_texts(dlbench, hub, runtimes):
    hub(MINILM)
    (dlbench.folder / "texts.txt").write_text(
        "A short line.\r\n\r\nAnd a rather longer one, too.\r\n"
    )
    labels = "torch,onnxruntime,onnxruntime:int8,openvino"
    words = ["--inputs=texts.txt", "--batch-size=8", f"--framework={labels}", "--output=r.jsonl"]
    rows = dlbench.rows_of("macro", f"hf:{MINILM}", *words)
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert [row["error"] < 1e-5 for row in rows] == [True, True, False, True]
    assert all(row["cosine"] > 0.8 and row["parameters"] == 22_713_216 for row in rows)
    assert "your texts" in " ".join(dlbench.run("report", "r.jsonl", "--verbose").stdout.split())


@pytest.mark.slow
def test_resnet_50(dlbench, hub, runtimes):
    hub("microsoft/resnet-50")
    rows = dlbench.rows_of("macro", "hf:microsoft/resnet-50", "--batch-size=1")
    assert [(row["verified"], row["top1_agreement"]) for row in rows] == [(True, 1)] * 3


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
