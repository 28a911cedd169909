"""Opens a file in ONNX Runtime, and says in one line why that failed."""

import os
import re
from typing import Any, List, Mapping, Optional, Sequence, Tuple, Union

from dlbench.errors import InputError, Unavailable, Unsupported
from dlbench.frameworks.onnxruntime.cuda import RECORD_PLACEMENT, Provider, why_unavailable
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.runner import Loading

# Each session has threads of its own. By default they spin for so long after a call that they
# would slow the next case in the same worker. This still bridges the gap between two calls.
_SPIN_US = 2000
_MISSING_OPERATOR = (
    r"Could not find an implementation for (\w+)",
    r"No Op registered for (\w+)",
    r"([\w.:]+)\(-?\d+\) is not a registered function/op",
)


def session_options(threads: int, dimensions: Mapping[str, int]) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_US))
    options.log_severity_level = 3  # Errors only.
    for name, size in dimensions.items():
        options.add_free_dimension_override_by_name(name, size)
    return options


def loading_code(threads: int, dimensions: Mapping[str, int], providers: Sequence[Any]) -> Loading:
    fixing = "".join(
        f"options.add_free_dimension_override_by_name({name!r}, {size})  # It fixes a size.\n"
        for name, size in dimensions.items()
    )
    code = f"""import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
{fixing}session = onnxruntime.InferenceSession("model.onnx", options, {list(providers)!r})
takes = [port.name for port in session.get_inputs()]
gives = [port.name for port in session.get_outputs()]


def run(inputs):
    return dict(zip(gives, session.run(None, {{name: inputs[name] for name in takes}})))"""
    return Loading(code, bool(dimensions))


def why_unsupported(error: Exception) -> Optional[str]:
    text = " ".join(str(error).split())
    for pattern in _MISSING_OPERATOR:
        if re.search(pattern, text):
            operator = re.findall(pattern, text)[0]
            return f"ONNX Runtime has no {operator} operator for these types on the CPU"
    if re.search("NOT_IMPLEMENTED|Unsupported model IR version|official support for domain", text):
        return f"ONNX Runtime cannot run it: {_cause(error)}"
    return None


def _cause(error: Exception) -> str:
    """Gives an error's text without its status code, and its place in ONNX Runtime's source."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?", "", text)
    return re.sub(r"/\S+\.(cc|h):\d+ .*?\)( const)? ", "", text)


def is_out_of_memory(error: Exception) -> bool:
    return bool(re.search("Failed to allocate memory|: out of memory|_ALLOC_FAILED", str(error)))


def open_session(
    path: str, options: Any, cuda: Optional[Provider] = None, without: Sequence[str] = ()
) -> Any:
    providers: List[Union[str, Provider]] = ["CPUExecutionProvider"]
    if cuda:
        providers.insert(0, cuda)
        options.add_session_config_entry(RECORD_PLACEMENT, "1")
    try:
        return ort.InferenceSession(
            path, options, providers, enable_fallback=False, disabled_optimizers=without
        )
    except Exception as error:  # Its errors have no base class of their own.
        if isinstance(error, MemoryError) or "alloc" in str(error) or is_out_of_memory(error):
            raise
        reason = why_unavailable(error)
        if reason:
            raise Unavailable(reason) from None
        reason = why_unsupported(error)
        if reason:
            raise Unsupported(reason) from None
        raise InputError(f"ONNX Runtime cannot load {path}: {_cause(error)}") from None


def open_counting_threads(path: str, options: Any) -> Tuple[Any, int]:
    """Opens a session on the CPU. Its threads are those that it starts, and the caller's."""
    before = set(os.listdir("/proc/self/task"))
    return open_session(path, options), 1 + len(set(os.listdir("/proc/self/task")) - before)


def save_optimised(
    path: str, target: str, level: Any, dimensions: Mapping[str, int], without: Sequence[str] = ()
) -> str:
    """Writes the graph as ONNX Runtime has it after that level, `without` those optimisers."""
    options = session_options(1, dimensions)
    options.graph_optimization_level, options.optimized_model_filepath = level, target
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name",
        os.path.basename(target) + ".data",
    )
    open_session(path, options, without=without)
    return target
