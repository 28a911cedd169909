"""An ONNX file as the source."""

import numpy as np
import pytest


@pytest.fixture
def file(dlbench, runtimes):
    from onnx import TensorProto, helper, numpy_helper, save

    random = np.random.default_rng(0)
    weights = {"table": random.standard_normal((30, 8)), "w": random.standard_normal((8, 8))}
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "w"], ["logits"]),
            helper.make_node("Relu", ["x"], ["y"]),
        ],
        "own",
        [
            helper.make_tensor_value_info("ids", TensorProto.INT64, ["N", "seq"]),
            helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", "width"]),
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("logits", "y")],
        [numpy_helper.from_array(weight.astype("f4"), name) for name, weight in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    save(model, dlbench.folder / "own.onnx")
    return dlbench.folder / "own.onnx"


def test_options_set_its_free_dimensions(dlbench, file):
    words = ["--batch-size=3", "--sequence-length=5", "--param=width=7", "--output=r.jsonl"]
    rows = dlbench.rows_of("macro", "own.onnx", *words)
    assert [(row["label"], row["verified"]) for row in rows] == [
        ("onnxruntime", True),
        ("openvino", True),
    ]
    text = " ".join(dlbench.run("report", "r.jsonl", "--verbose").stdout.split())
    assert "ids (3x5); x (3x7)" in text
    assert "stands in for float64" in text


def test_what_it_lacks_is_named(dlbench, file):
    assert "add --param width=N" in dlbench.refusal("macro", "own.onnx")
    assert "did you mean width?" in dlbench.refusal("macro", "own.onnx", "--param=widht=2")
    file.write_bytes(file.read_bytes()[:200])
    assert "own.onnx is damaged" in dlbench.refusal("macro", "own.onnx")
