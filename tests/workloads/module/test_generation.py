"""Prefill and decode, on a tiny model with grouped heads and on a real one."""

import pytest

from tests.running import contestant

pytestmark = pytest.mark.xdist_group("generation")
SMALL = ["--sequence-length=9", "--batch-size=4"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    contestant("torch")
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 32}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.2)
    transformers.LlamaForCausalLM(config).save_pretrained(
        folder := tmp_path_factory.mktemp("llama")
    )
    return f"hf:{folder}"


@pytest.mark.slow
def test_both_phases_run_in_each_runtime(dlbench, llama, runtimes):
    words = ["--mode=prefill,decode", "--framework=torch,onnxruntime,openvino,openvino:int8"]
    rows = dlbench.rows_of("macro", llama, *SMALL, *words, "--output=r.jsonl")
    assert [row["error"] < 1e-5 for row in rows] == [True, True, True, False] * 2
    assert [round(row["tokens_per_s"] * row["time_s"]) for row in rows] == [36] * 4 + [4] * 4
    assert [row["bandwidth_share"] is not None for row in rows] == [False] * 4 + [True] * 4
    assert len({row["export_s"] for row in rows if row["label"] == "openvino"}) == 1


@pytest.mark.slow
def test_a_cache_that_grows_or_is_missing_is_caught(dlbench, llama):
    plant = """
        import importlib
        real = importlib.import_module
        def planting(name, package=None):
            module = real(name, package)
            if name == "dlbench.worker.modules.language":
                own = real("dlbench.frameworks.torch.generation")
                own.StaticCache = lambda config, **_: own.DynamicCache(config=config)
                own.Decode._put_cache_back = lambda self: {}
            return module
        importlib.import_module = planting
    """
    mistakes = {"grows": "()", "none": "self._cache.reset() or ()"}
    broken = [f"{k}=torch@{dlbench.python_with(plant.format(v))}" for k, v in mistakes.items()]
    words = ["--mode=decode", f"--framework=torch,{','.join(broken)}"]
    rows = dlbench.rows_of("macro", llama, *SMALL, *words, status=1)
    assert [row["status"] for row in rows] == ["ok", "wrong-result", "wrong-result"], rows[1][
        "reason"
    ]


def test_what_cannot_generate_is_refused(dlbench, llama):
    assert "below that" in dlbench.refusal("macro", llama, "--mode=decode", "--sequence-length=32")
    (dlbench.folder / "own.py").write_text("def Model(): ...\ndef get_inputs(): ...\n")
    assert "language model" in dlbench.refusal("macro", "own.py", "--mode=prefill")


@pytest.mark.exhaustive
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models(dlbench, runtimes, name):
    words = ["--mode=prefill,decode", "--framework=torch,torch:compiled,onnxruntime,openvino"]
    rows = dlbench.rows_of("macro", f"hf:{name}", *SMALL, *words)
    assert [(row["verified"], row["top1_agreement"]) for row in rows] == [(True, 1)] * 8
