"""A PyTorch model as an ONNX file, by torch.onnx.export."""

import importlib.util
import os
import re
import traceback
from typing import Iterator, Optional

import torch

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.worker.modules.loader import ModelLoader

_LEAST_VERSION = "2.8"  # Earlier exporters lack attention, or ignore the inputs' names.


def export(source: ModelLoader, inputs: Arrays, path: str, opset: Optional[int]) -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise Unavailable("PyTorch needs onnxscript to export it: run `pip install onnxscript`")
    if torch.__version__ < _LEAST_VERSION:
        found = f"this is {torch.__version__}"
        raise Unavailable(
            f"the export to ONNX needs PyTorch {_LEAST_VERSION} or later, and {found}"
        )
    module, example, options = source.exportable(inputs, opset)
    try:
        with torch.no_grad():
            torch.onnx.export(module.eval(), example, path, dynamo=True, verbose=False, **options)
    except MemoryError:
        raise
    except Exception as error:  # Each stage of the exporter has errors of its own.
        raise Unsupported(f"it does not export to ONNX: {_cause(error, source.job.path)}") from None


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
