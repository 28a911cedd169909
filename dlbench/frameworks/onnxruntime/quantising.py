"""int8 by onnxruntime.quantization, which needs the onnx package."""

import os
from typing import Any, Optional, Sequence

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks._onnx.outline import import_onnx, read_outline
from dlbench.frameworks._onnx.processor import int8_saturates
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.products import products_of

_DYNAMIC = {"MatMul", "Attention", "LSTM"}
_LEAST_OPSET, _LEAST_IR_VERSION = 13, 7


class _Batches:
    """A CalibrationDataReader."""

    def __init__(self, batches: Sequence[Arrays]) -> None:
        self._rest = iter(batches)

    def get_next(self) -> Optional[Arrays]:
        return next(self._rest, None)


def _tools() -> Any:
    try:
        from onnxruntime import quantization
    except ImportError as error:
        raise Unavailable(
            f"ONNX Runtime {ort.__version__} needs {error.name} for int8: "
            f"run `pip install {error.name}`"
        ) from None
    return quantization


def modernised(path: str, folder: str) -> str:
    """Rewrites a file whose weights are also inputs, or whose opset has no scales by channel."""
    onnx = import_onnx()
    model = onnx.load(path, load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if len(inputs) == len(model.graph.input) and opset >= _LEAST_OPSET:
        return path
    onnx.load_external_data_for_model(model, os.path.dirname(path))
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    if opset < _LEAST_OPSET:
        try:
            model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
        except Exception as error:  # The converter raises several kinds.
            cause = f"int8 needs opset {_LEAST_OPSET}, and the file's {opset} does not convert"
            raise Unsupported(f"{cause} ({str(error).splitlines()[0]}); export it again") from None
    target = os.path.join(folder, "modern.onnx")
    onnx.save(model, target, save_as_external_data=True, location="modern.onnx.data")
    return target


def quantise(path: str, folder: str, calibration: Sequence[Arrays]) -> str:
    """Statically if it has samples and convolutions hold much of the weights; else dynamically."""
    tools, target = _tools(), os.path.join(folder, "quantised.onnx")
    products = products_of(read_outline(path))
    convolved = sum(product.weights for product in products if "Conv" in product.operator)
    options = {
        "per_channel": True,
        "reduce_range": int8_saturates(),
        "weight_type": tools.QuantType.QInt8,
        "use_external_data_format": True,
    }
    if calibration and 20 * convolved > sum(product.weights for product in products):
        tools.quantize_static(
            path,
            target,
            _Batches(calibration),
            tools.QuantFormat.QDQ,
            activation_type=tools.QuantType.QUInt8,
            **options,
        )
    else:
        # Only ONNX Runtime's own Attention has weights, and the standard one must be left alone.
        weighted = {"MatMul", *(product.operator for product in products)}
        tools.quantize_dynamic(path, target, list(weighted & _DYNAMIC), **options)
    return target
