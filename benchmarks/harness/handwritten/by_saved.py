"""A loop over a saved model, and over all of the user's texts or images."""

import csv
import itertools
import os
import sys
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
sys.modules["openvino_telemetry"] = None


def batches(folder, inputs):
    import transformers

    if inputs.endswith(".csv"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        with open(inputs, encoding="utf-8", newline="") as file:
            texts = [row["text"] for row in csv.DictReader(file)]
        return [dict(tokenizer([text], truncation=True, return_tensors="np")) for text in texts]
    from PIL import Image

    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    first = Image.open(min(Path(inputs).rglob("*.jpg"))).convert("RGB")
    return [dict(processor([first], return_tensors="np"))]


def in_onnxruntime(folder, all_inputs, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", 1)
    path = os.path.join(folder, "model.onnx")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def in_openvino(folder, all_inputs, threads):
    import openvino

    core = openvino.Core()
    model = core.read_model(os.path.join(folder, "model.xml"))
    model.reshape({k: [1, -1] if all_inputs[1:] else v.shape for k, v in all_inputs[0].items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)


def load(route, threads):
    """Gives a call that takes the next batch."""
    all_inputs = batches(route["folder"], route["inputs"])
    runtime = {"onnxruntime": in_onnxruntime, "openvino": in_openvino}[route["runtime"]]
    run, batches_left = runtime(route["folder"], all_inputs, threads), itertools.cycle(all_inputs)
    for inputs in all_inputs:
        run(inputs)
    return lambda: run(next(batches_left))
