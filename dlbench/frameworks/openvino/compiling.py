"""Reads and compiles a model for the CPU, and says in one line why that failed."""

import contextlib
import functools
import re
from typing import Any, Dict, Iterator, Optional

from dlbench.errors import InputError, Unsupported
from dlbench.frameworks._onnx.processor import computes_in
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.openvino.library import ov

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


def read_static(path: str, inputs: Arrays) -> Any:
    """An ONNX or IR file, with the shapes of `inputs`."""
    model = read_model(path)
    with _explained(path):
        if any(port.get_partial_shape().is_dynamic for port in model.inputs):
            shapes = [inputs[input_name(port, inputs)].shape for port in model.inputs]
            model.reshape(dict(enumerate(map(ov.PartialShape, map(list, shapes)))))
    return model


def _strict_settings(dtype: str) -> Dict[str, Any]:
    """Left alone, it would compute in less than the precision asked for, and pin its threads."""
    precision = getattr(ov.Type, _PRECISIONS[dtype])
    return {
        "INFERENCE_PRECISION_HINT": precision,
        "KV_CACHE_PRECISION": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "ENABLE_CPU_PINNING": False,
    }


def compile_file(path: str, dtype: str, threads: int, inputs: Arrays, profiled: bool) -> Any:
    return compile_model(read_static(path, inputs), path, dtype, threads, profiled)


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
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it would start no more threads than there are cores.
        "PERF_COUNT": profiled,
    }
    with _explained(path):
        compiled = core().compile_model(model, "CPU", {**settings, **strict})
    for name, value in strict.items():
        if compiled.get_property(name) != value:
            raise Unsupported(
                f"OpenVINO keeps {name} at {compiled.get_property(name)}, not {value}"
            )
    return compiled
