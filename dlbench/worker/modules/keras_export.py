"""Readies a Keras model, in its PyTorch back end, for the export to ONNX."""

import functools
from typing import Any, Optional, Tuple

import keras
import torch
from torch.nn import functional

from dlbench.frameworks._keras.calls import outputs_of
from dlbench.frameworks._keras.loading import layers_of
from dlbench.frameworks.backend import Arrays
from dlbench.worker.modules.loader import Exportable


def _normalise(layer: Any, inputs: Any, **_: Any) -> Any:
    mean, variance = layer.moving_mean.value, layer.moving_variance.value
    scale = layer.gamma.value if layer.scale else torch.ones_like(mean)
    offset = layer.beta.value if layer.center else torch.zeros_like(mean)
    moved = inputs.movedim(layer.axis, 1)
    result = functional.batch_norm(moved, mean, variance, scale, offset, eps=layer.epsilon)
    return result.movedim(1, layer.axis)


def _convolve_pointwise(layer: Any, inputs: Any, kernel: Any) -> Any:
    filters = keras.ops.convert_to_tensor(kernel).permute(3, 2, 0, 1)
    result = functional.conv2d(
        inputs.movedim(3, 1), filters, None, layer.strides, groups=layer.groups
    )
    return result.movedim(1, 3)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: Any) -> Tuple[Any, ...]:
        return tuple(outputs_of(self.model, tensors))


def exportable(model: Any, inputs: Arrays, opset: Optional[int]) -> Exportable:
    """Keras spells two layers as arithmetic that a runtime would not fuse, so they are replaced."""
    for layer in layers_of(model):
        if type(layer) is keras.layers.BatchNormalization:
            layer.call = functools.partial(_normalise, layer)
        is_pointwise = type(layer) is keras.layers.Conv2D and layer.kernel_size == (1, 1)
        if is_pointwise and layer.data_format == "channels_last":
            layer.convolution_op = functools.partial(_convolve_pointwise, layer)
    options = {"input_names": list(inputs), "opset_version": opset}
    return Exportable(_Flat(model), tuple(map(torch.from_numpy, inputs.values())), options)
