"""Prefill and decode of T5, BART and Whisper: tiny ones, and the real ones."""

import pytest

from tests.running import contestant

pytestmark = pytest.mark.xdist_group("encoder-decoders")
SMALL = ["--batch-size=4", "--param=output_length=3"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Each has more layers in its decoder than in its encoder."""
    contestant("torch")
    import transformers as t

    sizes = {"vocab_size": 99, "d_model": 32, "encoder_layers": 1, "decoder_layers": 2}
    sizes |= {f"{part}_attention_heads": 4 for part in ("encoder", "decoder")}
    sizes |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "init_std": 0.2}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "decoder_start_token_id"], 0)
    spoken = {"num_mel_bins": 8, "max_source_positions": 50, "max_target_positions": 16}
    layers = {"d_kv": 8, "d_ff": 48, "num_layers": 1, "num_decoder_layers": 2, "num_heads": 4}
    models = {
        "t5": t.T5ForConditionalGeneration(
            t.T5Config(vocab_size=99, d_model=32, **layers, **tokens)
        ),
        "bart": t.BartForConditionalGeneration(t.BartConfig(**sizes, **tokens)),
        "whisper": t.WhisperForConditionalGeneration(
            t.WhisperConfig(**sizes, **tokens, **spoken, eos_token_id=1, begin_suppress_tokens=None)
        ),
    }
    folder = tmp_path_factory.mktemp("tiny")
    for name, model in models.items():
        model.save_pretrained(folder / name)
    t.WhisperFeatureExtractor(8, chunk_length=1).save_pretrained(folder / "whisper")
    return lambda name: f"hf:{folder / name}"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("whisper", marks=pytest.mark.slow),
        pytest.param("t5", marks=pytest.mark.exhaustive),
        pytest.param("bart", marks=pytest.mark.exhaustive),
    ],
)
def test_both_phases_run_in_each_runtime(dlbench, tiny, runtimes, name):
    words = ["--mode=prefill,decode", "--framework=torch,onnxruntime,openvino", "--output=r.jsonl"]
    rows = dlbench.rows_of("macro", tiny(name), *SMALL, *words)
    assert [(row["verified"], row["error"] < 1e-5) for row in rows] == [(True, True)] * 6
    assert [row.get("output_length") for row in rows] == [None] * 3 + [3] * 3
    assert [round(row["tokens_per_s"] * row["time_s"]) for row in rows[3:]] == [4] * 3
    dlbench.run("report", "r.jsonl", "--format=html")


@pytest.mark.slow
def test_a_cache_of_an_earlier_input_is_caught(dlbench, tiny):
    plant = """
        import transformers
        transformers.EncoderDecoderCache.reset = lambda self: self.self_attention_cache.reset()
    """
    words = ["--mode=decode", f"--framework=torch@{dlbench.python_with(plant)}"]
    [row] = dlbench.rows_of("macro", tiny("bart"), *SMALL, *words, status=(1, 2))
    assert row["status"] == "wrong-result"
    assert "on new inputs" in row["reason"]


def test_sizes_that_it_cannot_have_are_refused(dlbench, tiny):
    decoding = ["macro", tiny("whisper"), "--mode=decode"]
    assert "from 1 to 15" in dlbench.refusal(*decoding, "--param=output_length=16")
    assert "takes no text" in dlbench.refusal(*decoding, "--sequence-length=8")
    assert "output_length" in dlbench.refusal(*decoding, "--param=output_lenght=8")


@pytest.mark.exhaustive
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["google-t5/t5-small", "openai/whisper-tiny"])
def test_real_models(dlbench, runtimes, name):
    words = ["--mode=prefill,decode", "--framework=torch,torch:compiled,onnxruntime,openvino"]
    rows = dlbench.rows_of("macro", f"hf:{name}", *words)
    assert [(row["verified"], row["top1_agreement"]) for row in rows] == [(True, 1)] * 8
