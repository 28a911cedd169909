"""Reads and compiles a model for the CPU, and says in one line why that failed."""

import contextlib
import functools
import re
from typing import Any, Dict, Iterator, List, Optional, Tuple

from dlbench.errors import InputError, Unsupported
from dlbench.frameworks._onnx.processor import computes_in
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.openvino.library import ov
from dlbench.frameworks.runner import Loading
from dlbench.specs.module import Varying

_PRECISIONS = {"float32": "f32", "int8": "f32", "bfloat16": "bf16", "float16": "f16"}
_MISSING_OPERATOR = (
    r"No conversion rule found for operations?: ([\w.\-]+(?:, [\w.\-]+)*)",
    r"Conversion is failed for: ([\w.\-]+(?:, [\w.\-]+)*)",
    r"Unsupported operation of type: (\w+)",
)


@functools.lru_cache(maxsize=None)
def core() -> Any:
    return ov.Core()


def require_dtype(dtype: str) -> None:
    if dtype not in _PRECISIONS:
        raise Unsupported(f"OpenVINO does not compute in {dtype}")
    if dtype in ("bfloat16", "float16") and not computes_in(dtype):
        raise Unsupported(f"this processor has no {dtype} arithmetic for OpenVINO to use")


def why_unsupported(error: Exception) -> Optional[str]:
    for pattern in _MISSING_OPERATOR:
        match = re.search(pattern, str(error))
        if match:
            return f"OpenVINO does not implement {match.group(1)} as this model uses it"
    if re.search("not implemented|not supported|unsupported|doesn't support", str(error), re.I):
        return f"OpenVINO cannot run it: {_cause(error)}"
    return None


def _cause(error: Exception) -> str:
    """Gives an error's text without the places in OpenVINO's source that it passed through."""
    return " ".join(
        re.sub(r"(Exception from|Check '.*' failed at) \S+:\d+:", "", str(error)).split()
    )


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors have no base class of their own.
        if isinstance(error, MemoryError) or "alloc" in str(error):
            raise
        reason = why_unsupported(error)
        if reason:
            raise Unsupported(reason) from None
        raise InputError(f"OpenVINO cannot load {path}: {_cause(error)}") from None


def input_name(port: Any, inputs: Arrays) -> str:
    """An input also has the names of the outputs that merely repeat it."""
    return next(name for name in inputs if name in port.get_names())


def read_model(path: str) -> Any:
    with _explained(path):
        return core().read_model(path)


def _sizes(model: Any, inputs: Arrays, varying: Optional[Varying]) -> Dict[str, List[int]]:
    """Gives the inputs' shapes, with -1 where they vary, unless the model has those already."""
    sizes, differs = {}, False
    for port in model.inputs:
        name = input_name(port, inputs)
        free = (varying or {}).get(name, ())
        sizes[name] = [-1 if axis in free else n for axis, n in enumerate(inputs[name].shape)]
        differs |= port.get_partial_shape() != ov.PartialShape(sizes[name])
    return sizes if differs else {}


def read_static(path: str, inputs: Arrays, varying: Optional[Varying] = None) -> Any:
    """Reads an ONNX or IR file, and gives it the shapes of `inputs`."""
    return _reshaped(path, inputs, varying)[0]


def _reshaped(
    path: str, inputs: Arrays, varying: Optional[Varying]
) -> Tuple[Any, Dict[str, List[int]]]:
    model = read_model(path)
    with _explained(path):
        sizes = _sizes(model, inputs, varying)
        if sizes:
            model.reshape(dict(enumerate(map(ov.PartialShape, sizes.values()))))
    return model, sizes


def _strict_settings(dtype: str) -> Dict[str, Any]:
    """Left alone, it would compute in less than the precision asked for, and pin its threads."""
    precision = getattr(ov.Type, _PRECISIONS[dtype])
    return {
        "INFERENCE_PRECISION_HINT": precision,
        "KV_CACHE_PRECISION": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "ENABLE_CPU_PINNING": False,
    }


def _settings(threads: int) -> Dict[str, Any]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it would start no more threads than there are cores.
    }


def compile_file(
    path: str, dtype: str, threads: int, inputs: Arrays, varying: Optional[Varying], profiled: bool
) -> Tuple[Any, Loading]:
    model, sizes = _reshaped(path, inputs, varying)
    settings = {**_settings(threads), **_strict_settings(dtype)}
    listed = "".join(
        f"    {name!r}: {_PRECISIONS[dtype] if 'PRECISION' in name else value!r},\n"
        for name, value in settings.items()
    )
    fixing = f"model.reshape({sizes!r})  # It fixes sizes.\n" if sizes else ""
    code = f"""import openvino

core = openvino.Core()
model = core.read_model("model.xml")
{fixing}settings = {{
{listed}}}
request = core.compile_model(model, "CPU", settings).create_infer_request()
takes = {[input_name(port, inputs) for port in model.inputs]!r}


def run(inputs):
    outputs = request.infer([inputs[name] for name in takes])
    return {{port.any_name: array for port, array in outputs.items()}}"""
    return compile_model(model, path, dtype, threads, profiled), Loading(code, bool(sizes))


def compile_model(
    model: Any,
    path: str,
    dtype: str,
    threads: int,
    profiled: bool = False,
    compressed: bool = False,
) -> Any:
    """Activations meet `compressed` weights in int8, as they do by default."""
    strict = _strict_settings(dtype)
    if compressed:
        del strict["DYNAMIC_QUANTIZATION_GROUP_SIZE"]
    settings = {**_settings(threads), "PERF_COUNT": profiled}
    with _explained(path):
        compiled = core().compile_model(model, "CPU", {**settings, **strict})
    for name, value in strict.items():
        if compiled.get_property(name) != value:
            raise Unsupported(
                f"OpenVINO keeps {name} at {compiled.get_property(name)}, not {value}"
            )
    return compiled
