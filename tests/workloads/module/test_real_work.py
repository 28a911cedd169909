"""A model is timed and checked only on inputs that make it do its real work."""

import json

import numpy as np
import pytest

from dlbench.checking.diagnosis import why_untellable
from dlbench.checking.reference import ExpectedOutput
from dlbench.frameworks._onnx.meanings import meaning_of
from dlbench.frameworks._onnx.outline import read_outline
from dlbench.specs.module import ModuleJob, most_tokens
from dlbench.worker.modules.samples import InputBatches, load_draw, save_draws
from dlbench.worker.modules.texts import TextSource, without_padding
from dlbench.workloads.module import hub
from dlbench.workloads.module.sources import open_source
from tests.frameworks.onnx_files import normal, write
from tests.running import contestant

ORT = "--framework=onnxruntime"
LSTM = """
(float[batch, time, 8] frames, int32[batch] frame_lengths) => (float[1, batch, 4] y) {
    x = Transpose<perm = [1, 0, 2]>(frames)
    all, y = LSTM<hidden_size = 4>(x, W, R, "", frame_lengths)
}"""
SWITCH = """
(float[batch, 4] x, bool[1] deep, float gain) => (float[batch, 4] y) {
    z = If<
        then_branch = yes () => (float[batch, 4] a) { a = Tanh(x) },
        else_branch = no () => (float[batch, 4] b) { b = Neg(x) }
    >(deep)
    y = Mul(z, gain)
}"""


def notes(dlbench):
    return " ".join(
        dlbench.run("report", max(dlbench.folder.glob("results/*")), "--verbose").stdout.split()
    )


def test_lengths_are_those_of_the_data(tmp_path, runtimes):
    from dlbench.worker.modules.onnx_reference import _samples

    path = write(tmp_path, LSTM, W=normal(1, 16, 8), R=normal(1, 16, 4))
    batches = _samples(ModuleJob("onnx", path, 3, 50), read_outline(path), 3)
    assert batches.draw(0)["frame_lengths"].tolist() == [50] * 3
    job = ModuleJob("onnx", path, 3, 50, (("frame_lengths", "7"),))
    assert _samples(job, read_outline(path), 3).draw(0)["frame_lengths"].tolist() == [7] * 3


@pytest.mark.parametrize(
    ("port", "body", "kind"),
    [
        ("int64[1] max_length", "y = TopK(x, max_length)", None),
        ("int64[batch, n] codes", "y = Add(x, codes)", None),
        ("float[1] speed", "a = Cast<to = 7>(speed)\ny = Tile(x, a)", None),
        ("float[1] gain", "a = Mul(x, gain)\nb = Shape(a)\ny = Reshape(a, b)", "factor"),
        ("int32[batch, n] ids", "a = Cast<to = 7>(ids)\ny = Gather(table, a)", "indices"),
        ("bool[1] use_mask", "y = Where(use_mask, x, x)", None),
    ],
)
def test_only_what_cannot_set_the_work_is_made_up(tmp_path, port, body, kind):
    graph = f"({port}, float[batch, n] x) => (float[batch, n] y) {{ {body} }}"
    outline = read_outline(write(tmp_path, graph, table=normal(9, 4)))
    meaning = meaning_of(outline, outline.inputs[0])
    assert (meaning and meaning.kind) == kind


def test_a_switch_is_asked_for_and_a_scalar_runs(dlbench, runtimes):
    write(dlbench.folder, SWITCH)
    assert "add --param deep=true|false" in dlbench.refusal("macro", "user.onnx")
    assert "cannot hold 2" in dlbench.refusal("macro", "user.onnx", "--param=deep=2")
    rows = dlbench.rows_of("macro", "user.onnx", "--param=deep=true,False")
    assert [row["verified"] for row in rows] == [True] * 4


def test_an_unbatched_array_and_an_input_of_unknown_rank(dlbench, runtimes):
    write(dlbench.folder, "(float[] x, float[3] gains) => (float[] y) { y = Mul(x, gains) }")
    assert "no shape for x" in dlbench.refusal("macro", "user.onnx")
    np.savez(dlbench.folder / "in.npz", x=normal(20, 3), gains=normal(3))
    [row] = dlbench.rows_of("macro", "user.onnx", "--inputs=in.npz", ORT)
    assert row["verified"], row["reason"]
    write(dlbench.folder, "(float[n] a, float[n] b) => (float[n] y) { y = Mul(a, b) }")
    np.savez(dlbench.folder / "uneven.npz", a=normal(2), b=normal(3))
    [row] = dlbench.rows_of("macro", "user.onnx", "--inputs=uneven.npz", ORT, status=2)
    assert "a has 2, b has 3" in row["reason"]


def test_dimensions_that_are_named_by_a_question_mark_can_each_be_set(dlbench):
    import onnx

    path = write(dlbench.folder, "(float[1, h, w] x) => (float[1, h, w] y) { y = Neg(x) }")
    model = onnx.load(path)
    for dimension in model.graph.input[0].type.tensor_type.shape.dim[1:]:
        dimension.dim_param = "?"
    onnx.save(model, path)
    assert dlbench.refusal("macro", "user.onnx").endswith("add --param x_1=N --param x_2=N")


def test_made_up_inputs_that_set_the_outputs_size_verify_nothing(dlbench, runtimes):
    graph = "(float[300] x) => (int64[1, n] y) { r = Relu(x)  y = NonZero(r) }"
    write(dlbench.folder, graph)
    [row] = dlbench.rows_of("macro", "user.onnx", ORT)
    assert (row["status"], row["verified"]) == ("ok", False)


def test_a_length_that_does_not_fit_and_a_broken_tokenizer_are_named(dlbench, runtimes):
    graph = "(float[1, seq] x) => (float[1, seq] y) { y = Add(x, w) }"
    write(dlbench.folder, graph, w=normal(1, 50))
    [row] = dlbench.rows_of("macro", "user.onnx", ORT, status=1)
    assert "x (1x128); --sequence-length" in row["reason"]
    write(dlbench.folder, "(int64[b, seq] input_ids) => (int64[b, seq] y) { y = Neg(input_ids) }")
    (dlbench.folder / "tokenizer.json").write_text("{}")
    [row] = dlbench.rows_of("macro", "user.onnx", ORT, status=1)
    assert "tokenizer.json cannot be loaded" in row["reason"]


@pytest.mark.parametrize(
    ("size", "off", "spreading", "cause"),
    [
        (1e-5, 1e-7, 1, "near zero"),
        (1e-5, 1e-5, 1, ""),
        (1, 0.1, 1e6, "slightest"),
        (1, 0.1, 1, ""),
    ],
)
def test_an_error_that_rounding_explains_is_a_doubt_and_no_fault(size, off, spreading, cause):
    right = ExpectedOutput("y", "float32", (9,), np.full(9, size), 1e-4, spreading=spreading)
    found = why_untellable(right.values + off, right)
    assert (cause in found, bool(found)) == (True, bool(cause))


def test_an_output_of_random_size_gets_an_unverified_time(dlbench, runtimes):
    graph = """(float[300] x) => (float[n] y) {
        drawn = RandomUniform<shape = [1], low = 16.0, high = 250.0>()
        end = Cast<to = 7>(drawn)
        y = Slice(x, start, end)
    }"""
    write(dlbench.folder, graph, start=np.array([0]))
    [row] = dlbench.rows_of("macro", "user.onnx", ORT)
    assert (row["status"], row["verified"]) == ("ok", False)


@pytest.mark.parametrize("bits", [16, 4])
def test_a_narrow_file_has_the_type_that_it_is_computed_in(dlbench, runtimes, bits):
    import onnx

    if bits == 16:
        graph = "(float16[4, 32] x) => (float16[4, 32] y) { y = MatMul(x, w) }"
        write(dlbench.folder, graph, w=normal(32, 32).astype("f2"))
    else:
        node = "com.microsoft.MatMulNBits<K = 32, N = 32, bits = 4, block_size = 32>(x, w, s)"
        packed = np.random.default_rng(0).integers(256, size=(32, 1, 16), dtype="u1")
        graph = f"(float[4, 32] x) => (float[4, 32] y) {{ y = {node} }}"
        model = onnx.load(path := write(dlbench.folder, graph, w=packed, s=normal(32)))
        model.opset_import.add(domain="com.microsoft", version=1)
        onnx.save(model, path)
    [row] = dlbench.rows_of("macro", "user.onnx", ORT)
    stored = {16: "float16", 4: "int4"}[bits]
    assert row["verified"], row["reason"]
    assert f"the file's {stored} weights are multiplied in float32" in row["warnings"]


def test_the_digest_covers_external_weights_of_any_name(tmp_path, runtimes):
    import onnx

    digests = set()
    for seed in (0, 1):
        (folder := tmp_path / str(seed)).mkdir()
        graph = "(float[4, 32] x) => (float[4, 32] y) { y = MatMul(x, w) }"
        model = onnx.load(path := write(folder, graph, w=normal(32, 32, seed=seed)))
        onnx.save(model, path, save_as_external_data=True, location="weights.bin")
        (folder / "user.onnx.data").unlink()
        digests.add(open_source(path).digest)
    assert len(digests) == 2


@pytest.mark.slow
def test_an_old_file_is_quantised_and_never_on_the_samples_that_check_it(dlbench, runtimes):
    import onnx

    graph = "(float[1, 3, 9, 9] x, float[4, 3, 3, 3] w) => (float[1, 4, 7, 7] y) { y = Conv(x, w) }"
    model = onnx.load(path := write(dlbench.folder, graph, w=normal(4, 3, 3, 3)))
    model.ir_version, model.opset_import[0].version = 3, 9
    onnx.save(model, path)
    for count, verified in [(48, True), (47, False)]:
        np.savez(dlbench.folder / "in.npz", x=normal(count, 3, 9, 9))
        words = ["--inputs=in.npz", "--framework=onnxruntime:int8,openvino:int8", "--max-error=0.5"]
        rows = dlbench.rows_of("macro", "user.onnx", *words)
        assert [(row["status"], row["verified"]) for row in rows] == [("ok", verified)] * 2
    assert "it needs at least 48 different samples" in notes(dlbench)


@pytest.mark.parametrize(("distinct", "needed"), [(1, 48), (20, 48), (50, 0), (999, 0)])
def test_no_sample_both_calibrates_and_checks(tmp_path, distinct, needed):
    saved = save_draws(
        tmp_path,
        InputBatches(lambda n: {"x": np.arange(4 * n, 4 * n + 4) % distinct}, ""),
        4,
        4,
        True,
        64,
    )
    assert saved.samples_needed == needed
    calibrating = {value for n in saved.calibration for value in load_draw(tmp_path, n)["x"]}
    measured = {value for n in saved.measured for value in load_draw(tmp_path, n)["x"]}
    assert needed or (min(calibrating), calibrating & measured) == (16, set())
    assert saved.distinct == len(measured)


def test_texts_are_joined_without_sharing_lines_and_memory_follows_the_context():
    def count(lines):
        return [len(line.split()) for line in lines]

    job = ModuleJob("hub", "", texts=tuple(f"{n} a b" for n in range(40)))
    first, second = TextSource(job, 8, count, padded=False).batch(0, 2)
    assert (first, second[:5]) == ("0 a b 1 a b 2 a b 3 a b", "4 a b")
    [text] = TextSource(job._replace(texts=("word " * 10**5,)), 8, count, False).batch(5, 1)
    assert 8 <= len(text.split()) < 100


def test_padding_is_not_compared():
    inputs = {"attention_mask": np.array([[1, 1, 0], [0, 0, 1]])}
    assert without_padding(np.arange(6).reshape(2, 3, 1), inputs).ravel().tolist() == [
        0,
        1,
        0,
        5,
        5,
        5,
    ]


def test_bad_files_of_inputs_get_one_line(dlbench):
    import zipfile

    write(dlbench.folder, "(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    with (
        zipfile.ZipFile(dlbench.folder / "in.npz", "w") as packed,
        packed.open("x.npy", "w") as file,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**15, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "cut short" in dlbench.refusal("macro", "user.onnx", "--inputs=in.npz")


def test_a_missing_shard_and_a_quantised_checkpoint_are_named(dlbench):
    (folder := dlbench.folder / "model").mkdir()
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / shards["a"]).touch()
    assert not hub.has_weights(folder)
    assert "it has no model-2.safetensors" in dlbench.refusal("macro", "hf:model")
    config = {"model_type": "gpt2", "quantization_config": {"quant_method": "gptq"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert "is quantised by gptq" in dlbench.refusal("macro", "hf:model")


def test_roberta_takes_two_tokens_fewer_than_it_has_positions():
    assert most_tokens({"model_type": "xlm-roberta", "max_position_embeddings": 514}) == 512
    assert most_tokens({"model_type": "bert", "max_position_embeddings": 512}) == 512


@pytest.mark.slow
def test_an_exported_program_runs_and_an_embedding_has_no_top_1(module):
    source = """
    get_inputs = lambda: [torch.randn(4, 8)]
    Model = lambda: torch.export.export(nn.Linear(8, 8), tuple(get_inputs())).module()
    """
    [row] = module(source, "--framework=torch")
    assert (row["verified"], row["top1_agreement"]) == (True, None)


SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


@pytest.mark.slow
def test_multimodal_gemma_decodes_with_the_dtypes_that_transformers_gives_it(dlbench):
    contestant("torch")
    import torch
    import transformers

    from dlbench.worker.modules.opening import open_source as open_loader

    text = {**SMALL, "vocab_size": 99, "head_dim": 8, "num_key_value_heads": 1}
    config = transformers.Gemma3Config(text_config=text, vision_config=SMALL)
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(
        path := dlbench.folder / "m"
    )
    words = ["--mode=decode", "--sequence-length=9", "--framework=torch,torch:bfloat16"]
    rows = dlbench.rows_of("macro", "hf:m", *words, "--max-error=0.5")
    assert [row["verified"] for row in rows] == [True, True], [row["reason"] for row in rows]
    program = open_loader(ModuleJob("hub", str(path)), "").build([], "bfloat16")
    try:
        program.convert("cpu", torch.bfloat16)
    finally:
        torch.set_default_dtype(torch.float32)
    rotary = [buffer for name, buffer in program.module.named_buffers() if "inv_freq" in name]
    assert {buffer.dtype for buffer in rotary} == {torch.float32}


@pytest.mark.slow
def test_a_classifier_without_a_pad_token_and_a_tokenizer_without_a_vocabulary(dlbench):
    contestant("torch")
    import transformers

    config = transformers.LlamaConfig(**SMALL, vocab_size=400, pad_token_id=None)
    transformers.LlamaForSequenceClassification(config).save_pretrained(dlbench.folder / "m")
    transformers.ByT5Tokenizer().save_pretrained(dlbench.folder / "m")
    (dlbench.folder / "texts.txt").write_text("One text.\nAnd a longer one.\n")
    words = ["--batch-size=1,2", "--inputs=texts.txt", "--framework=torch"]
    rows = dlbench.rows_of("macro", "hf:m", *words)
    assert [row["verified"] for row in rows] == [True, True], [row["reason"] for row in rows]
    assert "2 batches at their own sizes, the largest as input_ids, attention_mask (1x18)" in notes(
        dlbench
    )
