"""An ONNX file has no float64 form, so ONNX Runtime stands in, with no optimisation."""

import importlib
import importlib.util
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Tuple

import numpy as np

from dlbench.checking.quality import usual_measure
from dlbench.checking.reference import Inputs, NamedOutput, Reference
from dlbench.errors import Crash, Unavailable, Unsupported
from dlbench.frameworks._onnx.inputs import (
    find_beside,
    find_tokenizer,
    fit_inputs,
    param_name,
    shape_for,
)
from dlbench.frameworks._onnx.meanings import Meaning, meaning_of, parse_value
from dlbench.frameworks._onnx.outline import GraphOutline, read_outline
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.products import products_of
from dlbench.frameworks.onnxruntime.sessions import open_session, session_options
from dlbench.specs.module import ModuleJob, Traits
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume
from dlbench.worker.modules import samples
from dlbench.worker.modules.media import Preprocessor, own_files
from dlbench.worker.modules.outputs import PREPROCESSING, ModelStudy, thin, values_kept
from dlbench.worker.modules.quality_study import Wanted, samples_wanted, study_quality
from dlbench.worker.modules.samples import InputBatches
from dlbench.worker.modules.texts import (
    TextSource,
    cut_to,
    own_texts,
    usual_length,
    without_padding,
)

_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_MOST_TOKENS, _PATIENCE_S, _MOST_CAUSE = 512, 3.0, 140
_SIZED_BY_VALUES = (
    "the size of its output depends on its inputs' values, so made-up ones may not do its real "
    "work; give real ones with --inputs"
)
_TOKENIZED = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}
_BESIDE = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "preprocessor_config.json",
)


def _tokenizer(job: ModuleJob, outline: GraphOutline) -> Optional[Any]:
    found = find_tokenizer(job.path)
    if found and "input_ids" in [port.name for port in outline.inputs]:
        if importlib.util.find_spec("tokenizers") is None:
            raise Unavailable(f"{found} needs a package: run `pip install tokenizers`")
        try:
            return importlib.import_module("tokenizers").Tokenizer.from_file(found)
        except Exception as error:  # It raises no narrower kind.
            advice = "give the token ids in an .npz file, with --inputs"
            raise Unavailable(f"{found} cannot be loaded ({error}); {advice}") from None
    if job.texts:
        raise Unavailable("texts need an input_ids input, and a tokenizer.json beside the file")
    return None


def _values(
    meaning: Meaning, shape: Shape, shapes: Mapping[str, Shape], random: np.random.Generator
) -> np.ndarray:
    if meaning.kind == "data":
        is_image = len(shape) == 4 and shape[1] in (1, 3) and volume(shape)
        return samples.images(random, shape) if is_image else random.standard_normal(shape)
    if meaning.kind == "factor":
        return random.uniform(0.5, 1, shape)
    if meaning.kind == "indices":
        return random.integers(0, meaning.rows, shape)
    if meaning.kind == "positions":
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if meaning.kind == "length":
        return np.full(shape, shapes[meaning.counted[0]][meaning.counted[1]])
    return np.full(shape, meaning.kind == "ones")


def _given(job: ModuleJob, outline: GraphOutline, batch_size: int) -> Arrays:
    """Gives the inputs that `--param` has set. A free axis counts the samples."""
    texts, found = dict(job.assignments), {}
    for port in (port for port in outline.inputs if param_name(port) in texts):
        value = parse_value(port, texts[param_name(port)])
        leading = port.shape[: len(port.shape) - value.ndim]
        sizes = [size if isinstance(size, int) else batch_size for size in leading]
        found[port.name] = np.broadcast_to(value, (*sizes, *value.shape))
    return found


def _own_arrays(job: ModuleJob, outline: GraphOutline, batch_size: int) -> InputBatches:
    given = _given(job, outline, batch_size)
    fixed: Dict[str, Optional[int]] = {
        port.name: port.shape[0] if port.shape and isinstance(port.shape[0], int) else None
        for port in outline.inputs
        if port.name not in given
    }
    source = samples.own_arrays(job, batch_size, fixed)
    return source._replace(draw=lambda number: {**source.draw(number), **given})


def _own_files(job: ModuleJob, outline: GraphOutline, batch_size: int) -> InputBatches:
    os.environ["HF_HUB_OFFLINE"] = "1"  # It is read on import.
    folder = os.path.dirname(find_beside(job.path, "preprocessor_config.json") or job.path)
    files, given = (
        own_files(job, Preprocessor(folder, job.has_sounds), batch_size),
        _given(job, outline, batch_size),
    )
    names = [port.name for port in outline.inputs if port.name not in given]

    def draw(number: int) -> Arrays:
        made = files.draw(number)
        return {
            **(dict(zip(names, made.values())) if len(names) == len(made) == 1 else made),
            **given,
        }

    varying = dict(zip(names, files.varying.values())) if len(names) == 1 else files.varying
    return files._replace(draw=draw, varying=varying)


def _most_tokens(job: ModuleJob) -> int:
    config = Path(find_tokenizer(job.path) or "").with_name("tokenizer_config.json")
    try:
        return min(_MOST_TOKENS, int(json.loads(config.read_bytes())["model_max_length"]))
    except (OSError, ValueError, LookupError, TypeError):
        return _MOST_TOKENS


def _own_texts(
    job: ModuleJob, outline: GraphOutline, tokenizer: Any, size: int, length: Optional[int]
) -> InputBatches:
    """Gives texts at their own lengths, or pairs at any."""
    tokenizer.enable_truncation(length or _most_tokens(job))
    tokenizer.enable_padding(**{**(tokenizer.padding or {}), "length": length})
    given, names = _given(job, outline, size), [port.name for port in outline.inputs]

    def encode(texts: List[str], partners: Optional[List[str]]) -> Arrays:
        rows = tokenizer.encode_batch(list(zip(texts, partners)) if partners else texts)
        made = {
            name: np.array([getattr(row, field) for row in rows])
            for name, field in _TOKENIZED.items()
        }
        made["position_ids"] = np.indices(made["input_ids"].shape)[1]
        return {**{name: made[name] for name in names if name in made}, **given}

    return own_texts(job, size, length or _most_tokens(job), encode)


def _samples(job: ModuleJob, outline: GraphOutline, batch_size: int) -> InputBatches:
    if job.arrays:
        return _own_arrays(job, outline, batch_size)
    if job.files:
        return _own_files(job, outline, batch_size)
    given, tokenizer = _given(job, outline, batch_size), _tokenizer(job, outline)
    if tokenizer is not None and job.texts:
        [declared] = [port.shape[-1] for port in outline.inputs if port.name == "input_ids"]
        is_plain = {port.name for port in outline.inputs} <= {*_TOKENIZED, "position_ids", *given}
        is_free = isinstance(declared, str) and not (
            job.sequence_length or outline.is_random or job.assignments
        )
        if job.may_vary and is_plain and is_free:
            return _own_texts(job, outline, tokenizer, batch_size, None)
        if not job.sequence_length:
            most = _most_tokens(job)
            tokenizer.enable_truncation(most)
            texts = cut_to(job.texts, most), cut_to(job.second_texts, most)
            lengths = [
                sum(tokenizer.encode(*sample).attention_mask)
                for sample in zip(*filter(None, texts))
            ]
            job = job._replace(sequence_length=usual_length(lengths, batch_size + bool(texts[1])))
        if job.second_texts:
            length = declared if isinstance(declared, int) else job.sequence_length
            return _own_texts(job, outline, tokenizer, batch_size, length)
    shapes = {port.name: shape_for(port, job) for port in outline.inputs}
    meanings = {port.name: meaning_of(outline, port) for port in outline.inputs}
    origin = "random values"
    if tokenizer is not None:
        size, length = shapes["input_ids"]
        tokenizer.no_padding()
        tokenizer.enable_truncation(2 * length)

        def count(lines: List[str]) -> List[int]:
            return list(map(len, tokenizer.encode_batch(lines, add_special_tokens=False)))

        source = TextSource(job, length, count, padded=size > 1)
        origin = source.origin
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length)

    def draw(number: int) -> Arrays:
        random = samples.random_for(job, number)
        made = {
            name: _values(meaning, shapes[name], shapes, random)
            for name, meaning in meanings.items()
            if meaning
        }
        if tokenizer is not None:
            rows = tokenizer.encode_batch(source.batch(number, size))
            for name in [name for name in _TOKENIZED if shapes.get(name) == shapes["input_ids"]]:
                made[name] = np.array([getattr(row, _TOKENIZED[name]) for row in rows])
        return {**made, **given}

    counts = [name for name, found in meanings.items() if found and found.kind == "length"]
    whole = ", ".join(name for name in counts if name not in given)
    return InputBatches(draw, f"{origin}, with {whole} at the full length" if whole else origin)


def _narrow_type(outline: GraphOutline) -> str:
    """Names the narrowest type that the file holds weights in."""
    packed = [node for node in outline.nodes if node.operator == "MatMulNBits"]
    if packed:
        return f"int{min(node.numbers.get('bits', 4) for node in packed)}"
    if outline.has(*_QUANTISED):
        return "int8"
    return next(
        (product.dtype for product in products_of(outline) if product.dtype.endswith("float16")), ""
    )


def _save_preprocessing(path: str, folder: str) -> None:
    os.makedirs(folder)
    for found in filter(None, (find_beside(path, name) for name in _BESIDE)):
        shutil.copyfile(found, os.path.join(folder, os.path.basename(found)))


def study_model(backend: Backend, job: ModuleJob, folder: str, wanted: Wanted) -> ModelStudy:
    outline = read_outline(job.path)
    leading = next((port.shape[0] for port in outline.inputs if port.shape), 1)
    size = job.batch_size or (leading if isinstance(leading, int) else 1)
    made, count = _samples(job, outline, size), samples.checked_draws(size)
    source = made._replace(draw=lambda number: fit_inputs(outline, made.draw(number)))
    first = source.draw(0)
    weights = sum(volume(constant.shape) for constant in outline.constants.values())
    inputs_given = samples.describe(first, source)
    study = ModelStudy(
        "the file in ONNX Runtime with no optimisation, which stands in for float64",
        f"An ONNX graph, with {weights:,} constants, on {inputs_given}.",
        size,
        weights,
        count,
        values_kept(len(outline.outputs), count),
        [],
        narrow=_narrow_type(outline),
        traits=Traits(varying=source.varying),
        mix=source.mix,
    )
    if job.is_saved:
        _save_preprocessing(job.path, os.path.join(folder, PREPROCESSING))

    def save(measured: int) -> Tuple[ModelStudy, samples.SavedDraws]:
        saved = samples.save_draws(folder, source, count, size, wanted.calibrates, measured)
        return study._replace(
            calibration=saved.calibration, samples_needed=saved.samples_needed
        ), saved

    options = session_options(backend.setup.threads, {})
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = open_session(job.path, options)
    except Unsupported as error:
        return save(0)[0]._replace(doubt=f"there is no reference, since {error}")

    def run(inputs: Inputs) -> List[NamedOutput]:
        given = {name: array.values for name, array in zip(first, inputs)}
        arrays = [without_padding(array, given) for array in session.run(None, given)]
        return [thin(array, study.kept, port.name) for port, array in zip(outline.outputs, arrays)]

    began = time.monotonic()
    try:
        reference = Reference(run, None, samples.as_inputs(first), backend.classify)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        if isinstance(error, MemoryError) or backend.classify(error):
            raise
        advice = "--sequence-length, --param or --inputs gives others"
        cause = " ".join(str(error).split())[-_MOST_CAUSE:]
        raise Crash(f"it fails on {inputs_given}; {advice}: {cause}") from None
    call_s = (time.monotonic() - began) / 2
    measure = None if reference.doubt else usual_measure(run(samples.as_inputs(first)))
    answers = measure.answers(session.run(None, first), first) if measure else []
    narrows = wanted._replace(narrows=wanted.narrows or bool(study.narrow))
    study, saved = save(samples_wanted(measure, narrows, answers, size, call_s))
    quality = study_quality(measure, saved, folder, lambda inputs: session.run(None, inputs))
    draws = saved.checked[: max(2, int(_PATIENCE_S / call_s))]
    expected = reference.expect(draws, with_slack=True)
    shapes = {tuple(right.shape for right in answers) for answers in expected}
    is_invented = len(shapes) > 1 and not job.has_own_inputs
    doubt = reference.doubt or (_SIZED_BY_VALUES if is_invented else "")
    return study._replace(
        draws=len(draws), expected=expected, doubt=doubt, has_slack=True, quality=quality
    )
