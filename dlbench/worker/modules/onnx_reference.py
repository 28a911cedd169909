"""An ONNX file has no float64 form, so ONNX Runtime stands in, with no optimisation."""

import importlib
import importlib.util
import os
from typing import Any, List, Optional

import numpy as np

from dlbench.checking.reference import Inputs, NamedOutput, Reference
from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks._onnx.inputs import fit_inputs, shape_for
from dlbench.frameworks._onnx.outline import GraphOutline, Port, read_outline
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.products import products_of
from dlbench.frameworks.onnxruntime.sessions import open_session, session_options
from dlbench.specs.module import ModuleJob
from dlbench.specs.tensors import volume
from dlbench.worker.modules import samples
from dlbench.worker.modules.outputs import ModelStudy, thin, values_kept
from dlbench.worker.modules.samples import InputBatches

_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits")


def _tokenizer(job: ModuleJob, outline: GraphOutline) -> Optional[Any]:
    """Exports keep theirs beside the file, or one folder up."""
    folder = os.path.dirname(job.path)
    paths = [os.path.join(place, "tokenizer.json") for place in (folder, os.path.dirname(folder))]
    found = [path for path in paths if os.path.isfile(path)]
    if found and "input_ids" in [port.name for port in outline.inputs]:
        if importlib.util.find_spec("tokenizers") is None:
            raise Unavailable(f"{found[0]} needs a package: run `pip install tokenizers`")
        return importlib.import_module("tokenizers").Tokenizer.from_file(found[0])
    if job.texts:
        raise Unavailable("texts need an input_ids input, and a tokenizer.json beside the file")
    return None


def _made_up(
    port: Port, shape: Any, outline: GraphOutline, random: np.random.Generator
) -> np.ndarray:
    if "mask" in port.name:
        return np.ones(shape)
    if port.dtype.startswith("float"):
        is_image = len(shape) == 4 and shape[1] in (1, 3) and volume(shape)
        return samples.images(random, shape) if is_image else random.standard_normal(shape)
    if "position" in port.name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    lookups = [node for node in outline.nodes if node.operator == "Gather"]
    tables = [lookup.inputs[0] for lookup in lookups if lookup.inputs[1] == port.name]
    rows = [outline.constants[name].shape[0] for name in tables if name in outline.constants]
    count = min(rows, default=256 if port.dtype == "uint8" else 2)
    return np.asarray(random.integers(0, count, shape))


def _samples(job: ModuleJob, outline: GraphOutline, batch_size: int) -> InputBatches:
    if job.arrays:
        return samples.own_arrays(job, batch_size, [port.name for port in outline.inputs])
    shapes = {port.name: shape_for(port, job) for port in outline.inputs}
    tokenizer = _tokenizer(job, outline)

    def draw(number: int) -> Arrays:
        random = samples.random_for(job, number)
        made = {
            port.name: _made_up(port, shapes[port.name], outline, random) for port in outline.inputs
        }
        if tokenizer is not None:
            size, length = shapes["input_ids"]
            tokenizer.enable_truncation(length)
            tokenizer.enable_padding(length=length)
            rows = tokenizer.encode_batch(samples.texts(job, number, size, length))
            fields = {"input_ids": "ids", "token_type_ids": "type_ids"}
            for name in made.keys() & {*fields, "attention_mask"}:
                made[name] = np.array([getattr(row, fields.get(name, name)) for row in rows])
        return made

    return InputBatches(draw, "random values" if tokenizer is None else samples.text_origin(job))


def _narrow_type(outline: GraphOutline) -> str:
    if outline.has(*_QUANTISED):
        return "int8"
    return next(
        (product.dtype for product in products_of(outline) if product.dtype.endswith("float16")), ""
    )


def study_model(backend: Backend, job: ModuleJob, folder: str, calibrates: bool) -> ModelStudy:
    outline = read_outline(job.path)
    leading = next((port.shape[0] for port in outline.inputs if port.shape), 1)
    size = leading if isinstance(leading, int) else job.batch_size or 1
    source, count = _samples(job, outline, size), samples.checked_draws(size)
    first = fit_inputs(outline, source.draw(0))
    draws = samples.save_draws(
        folder, lambda number: fit_inputs(outline, source.draw(number)), count, size, calibrates
    )
    weights = sum(volume(constant.shape) for constant in outline.constants.values())
    inputs_given = samples.describe(first, source.origin)
    study = ModelStudy(
        "the file in ONNX Runtime with no optimisation, which stands in for float64",
        f"An ONNX graph, with {weights:,} constants, on {inputs_given}.",
        size,
        weights,
        count,
        values_kept(len(outline.outputs), count),
        [],
        narrow=_narrow_type(outline),
    )
    options = session_options(backend.setup.threads, {})
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = open_session(job.path, options)
    except Unsupported as error:
        return study._replace(doubt=f"there is no reference, since {error}")

    def run(inputs: Inputs) -> List[NamedOutput]:
        arrays = session.run(None, {name: array.values for name, array in zip(first, inputs)})
        return [thin(array, study.kept, port.name) for port, array in zip(outline.outputs, arrays)]

    reference = Reference(run, None, draws[0], backend.classify)
    return study._replace(expected=reference.expect(draws, with_slack=True), doubt=reference.doubt)
