"""int8 by NNCF's post-training quantisation."""

import logging
from typing import Any, Sequence

from dlbench.errors import Unavailable
from dlbench.frameworks._onnx.processor import int8_saturates
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.openvino.library import ov


def _nncf() -> Any:
    try:
        import nncf
    except ImportError as error:
        raise Unavailable(
            f"OpenVINO {ov.__version__} needs {error.name} for int8: run `pip install nncf`"
        ) from None
    nncf.set_log_level(logging.ERROR)
    return nncf


def _has_attention(model: Any) -> bool:
    """A softmax that a product or a fused attention takes up, unlike a classifier's last."""
    kinds = [node.get_type_name() for node in model.get_ordered_ops()]
    after_softmax = kinds[kinds.index("Softmax") :] if "Softmax" in kinds else []
    return "MatMul" in after_softmax or "ScaledDotProductAttention" in kinds


def quantise(model: Any, calibration: Sequence[Arrays]) -> Any:
    nncf = _nncf()
    fix = nncf.OverflowFix.ENABLE if int8_saturates() else nncf.OverflowFix.DISABLE
    return nncf.quantize(
        model,
        nncf.Dataset(calibration),
        subset_size=len(calibration),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if _has_attention(model) else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
    )


def compress_weights(model: Any) -> Any:
    """The usual int8 of a language model. It needs no calibration."""
    return _nncf().compress_weights(model)
