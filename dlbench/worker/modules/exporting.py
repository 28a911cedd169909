"""A PyTorch model as an ONNX file, by torch.onnx.export."""

import contextlib
import importlib.util
import os
import re
import traceback
from typing import Any, Dict, Iterator, List, Optional, Sequence

import numpy as np
import torch

from dlbench.checking.closeness import relative_error
from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import Varying
from dlbench.worker.modules.loader import Exportable, ModelLoader

FreeAxes = Dict[str, Dict[int, str]]  # Their names, by input.

_BATCH, _SAME_WITHIN, _MOST_TRIED_SIZE = "batch", 1e-3, 1025
_LEAST_VERSION = "2.8"  # Earlier exporters lack attention, or ignore the inputs' names.


def _require_exporter() -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise Unavailable("PyTorch needs onnxscript to export it: run `pip install onnxscript`")
    if torch.__version__ < _LEAST_VERSION:
        found = f"this is {torch.__version__}"
        raise Unavailable(
            f"the export to ONNX needs PyTorch {_LEAST_VERSION} or later, and {found}"
        )


def export(
    source: ModelLoader,
    inputs: Arrays,
    path: str,
    opset: Optional[int],
    names: Sequence[str],
    varying: Varying,
    is_free: bool,
) -> None:
    """Exports with the outputs' `names`. If it `is_free`, so are at least the `varying` axes."""
    _require_exporter()
    *preferred, least = _ways_to_free(source, inputs, varying) if is_free else [{}]
    for axes in preferred:
        with contextlib.suppress(Unsupported):
            return _export(source, inputs, path, opset, names, axes)
    return _export(source, inputs, path, opset, names, least)


def _ways_to_free(source: ModelLoader, inputs: Arrays, varying: Varying) -> List[FreeAxes]:
    size, lengths = source.batch_size(inputs), source.length_axes(inputs)
    batch = {name: {0: _BATCH} for name, array in inputs.items() if array.shape[:1] == (size,)}
    needed = {
        name: {axis: lengths.get(name, {}).get(axis, f"{name}_{axis}") for axis in axes}
        for name, axes in varying.items()
    }
    ways: List[FreeAxes] = []
    for parts in [(needed, batch, lengths), (needed, batch), (needed, lengths), (needed,)]:
        way = {
            name: {k: v for part in parts for k, v in part.get(name, {}).items()} for name in inputs
        }
        ways += [] if way in ways else [way]
    return ways


def _resized(inputs: Arrays, axes: FreeAxes, sizes: Dict[str, int]) -> Arrays:
    """Cuts or repeats the inputs along the free axes that `sizes` names."""
    resized = dict(inputs)
    for name, own in axes.items():
        for axis in (axis for axis in own if own[axis] in sizes):
            resized[name] = resized[name].take(np.arange(sizes[own[axis]]), axis, mode="wrap")
    return resized


def _export(
    source: ModelLoader,
    inputs: Arrays,
    path: str,
    opset: Optional[int],
    names: Sequence[str],
    axes: FreeAxes,
) -> None:
    # The exporter would take a size of 1 for fixed.
    for part in source.exportables(_resized(inputs, axes, {_BATCH: 2}), opset):
        folder = os.path.join(os.path.dirname(path), part.folder)
        os.makedirs(folder, exist_ok=True)
        made = _exported(source, part, inputs, names, axes)
        made.save(os.path.join(folder, os.path.basename(path)), external_data=True)


def _exported(
    source: ModelLoader, part: Exportable, inputs: Arrays, names: Sequence[str], axes: FreeAxes
) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    module, example, options, _ = part
    taken = set(options["input_names"])
    options.setdefault("output_names", [f"{n}_out" if n in taken else n for n in names])
    if any(axes.values()):
        options["dynamic_shapes"] = (tuple(axes[name] or None for name in inputs),)
    try:
        with torch.no_grad():
            made = torch.onnx.export(module.eval(), example, dynamo=True, verbose=False, **options)
            if any(axes.values()):
                _require_other_sizes(module, made.exported_program, inputs, axes)
    except MemoryError:
        raise
    except Exception as error:  # Each stage of the exporter has errors of its own.
        raise Unsupported(f"it does not export to ONNX: {_cause(error, source.job.path)}") from None
    ClearMetadataAndDocStringPass()(made.model)  # They hold paths of this machine.
    return made


def _past_bounds(program: Any, axes: FreeAxes) -> Iterator[Dict[str, int]]:
    """Gives the sizes just outside those for which the exporter followed the model's code."""
    shapes = {node.name: getattr(node.meta.get("val"), "shape", ()) for node in program.graph.nodes}
    bounds = {str(symbol): bound for symbol, bound in program.range_constraints.items()}
    found = {
        size_name: bounds.get(str(shapes[node][axis]))
        for own, node in zip(axes.values(), program.graph_signature.user_inputs)
        for axis, size_name in own.items()
    }
    for name, bound in found.items():
        for size in (bound.lower - 1, bound.upper + 1) if bound else ():
            if 1 < size <= _MOST_TRIED_SIZE:
                yield {_BATCH: 1, name: int(size)}


def _require_other_sizes(module: Any, program: Any, inputs: Arrays, axes: FreeAxes) -> None:
    """An export follows only one branch of code that looks at a size, and does not say so."""
    exported = program.module(**({"check_guards": False} if torch.__version__ >= "2.9" else {}))
    exported.validate_inputs = False  # The ONNX file does not check its sizes either.
    own = {axes[name][axis]: inputs[name].shape[axis] for name in axes for axis in axes[name]}
    shorter = {name: max(2, size * 2 // 3) for name, size in own.items() if name != _BATCH}
    near = [{_BATCH: 1}, {**shorter, _BATCH: min(own.get(_BATCH, 1), 32) + 2}]
    for sizes in [*near, *_past_bounds(program, axes)]:
        tensors = [torch.tensor(array) for array in _resized(inputs, axes, sizes).values()]
        try:
            right = module(*map(torch.clone, tensors))
        except Exception:
            if sizes in near:
                raise
            continue  # The model takes no such size either.
        for ours, theirs in zip(exported(*tensors), right):
            if ours.shape != theirs.shape or relative_error(ours, theirs) > _SAME_WITHIN:
                raise ValueError("what it does depends on its tensors' sizes")


def _chain(error: Optional[BaseException]) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _cause(error: Exception, path: str) -> str:
    errors = list(_chain(error))
    text = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(map(str, errors)))
    for pattern, form in [
        (r"No ONNX function found for <OpOverload\(op='([\w.]+)'", "the exporter lacks {}"),
        (r"translating node .*?target=torch\.ops\.(\w+\.\w+)", "the exporter fails on {}"),
    ]:
        found = re.search(pattern, text)
        if found:
            return form.format(found.group(1))
    frames = traceback.extract_tb(errors[-1].__traceback__)
    lines = [
        f"{os.path.basename(path)}:{frame.lineno}: " for frame in frames if frame.filename == path
    ]
    if "data-dependent" in text.lower():
        return "".join(lines[-1:]) + "what it does depends on its tensors' values"
    return "".join(lines[-1:]) + (str(errors[-1]).strip() or repr(errors[-1])).splitlines()[0]
