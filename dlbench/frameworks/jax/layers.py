"""Every layer on jax.lax, in NHWC."""

from typing import ClassVar, Dict, Mapping

import jax.numpy as jnp
from jax import lax

from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.jax.attention import attend
from dlbench.frameworks.jax.kernels import (
    ACTIVATIONS,
    normalise,
    normalise_rows,
    recur,
    reduce_windows,
)
from dlbench.frameworks.passes import LayerPass
from dlbench.specs.kernels.attention import attention_of
from dlbench.specs.network import STATE, Layer


class JaxPass(LayerPass):
    activations: ClassVar = {
        name.replace("-", "_"): activation for name, activation in ACTIVATIONS.items()
    }

    def __init__(self, tensors: Mapping[str, Tensor], training: bool, dtype: str) -> None:
        super().__init__(tensors, training)
        self._dtype = dtype
        self.statistics: Dict[str, Tensor] = {}  # As they are after the pass.

    def _weight(self, layer: Layer, role: str) -> Tensor:
        return self._tensors[layer.key(role)].astype(self._dtype)

    def _biased(self, layer: Layer, y: Tensor) -> Tensor:
        # In the bias's own type, or its gradient would be summed in bfloat16.
        return (y + self._tensors[layer.key("bias")]).astype(y.dtype) if layer.bias else y

    def _dense(self, layer: Layer, x: Tensor) -> Tensor:
        return self._biased(layer, x @ self._weight(layer, "weight"))

    def _conv(self, layer: Layer, x: Tensor) -> Tensor:
        window = ([layer.stride] * 2, [(layer.pad, layer.pad)] * 2, None, None)
        w = self._weight(layer, "weight")
        return self._biased(
            layer, lax.conv_general_dilated(x, w, *window, ("NHWC", "HWIO", "NHWC"))
        )

    def _max_pool(self, layer: Layer, x: Tensor) -> Tensor:
        window = [(side, side) for side in (layer.size, layer.stride, layer.pad)]
        return reduce_windows(x, layer.kind.partition("_")[0], "nhwc", *window)

    _average_pool = _max_pool

    def _global_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return x.mean((1, 2))

    def _flatten(self, layer: Layer, x: Tensor) -> Tensor:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def _pad_channels(self, layer: Layer, x: Tensor) -> Tensor:
        return jnp.pad(x, [(0, 0)] * 3 + [(0, layer.output_shape[0] - layer.input_shape[0])])

    def _batchnorm(self, layer: Layer, x: Tensor) -> Tensor:
        weights = [self._tensors[layer.key(role)] for role in layer.tensors()]
        y, *running = normalise(x, weights, -1, self._training)
        self.statistics.update(zip(map(layer.key, STATE), running))
        return y

    def _layer_norm(self, layer: Layer, x: Tensor) -> Tensor:
        weights = [self._tensors[layer.key(role)] for role in layer.tensors()]
        return normalise_rows(x, *weights, gradients=self._training)

    _rms_norm = _layer_norm

    def _position(self, layer: Layer, x: Tensor) -> Tensor:
        table = self._tensors[layer.key("weight")][:, None]
        return (x.reshape(len(table), -1, x.shape[1]) + table).reshape(x.shape).astype(x.dtype)

    def _attention(self, layer: Layer, x: Tensor) -> Tensor:
        spec = attention_of(layer, len(x) // layer.input_shape[0])
        heads = x.reshape(spec.queries, spec.batch_size, -1, spec.head_size).transpose(1, 2, 0, 3)
        y = attend(spec, *jnp.split(heads, [spec.heads, spec.heads + spec.kv_heads], 1))
        return y.transpose(2, 0, 1, 3).reshape(len(x), -1)

    def _embedding(self, layer: Layer, x: Tensor) -> Tensor:
        return self._tensors[layer.key("weight")][x].astype(self._dtype)

    def _lstm(self, layer: Layer, x: Tensor) -> Tensor:
        x = x.reshape(layer.input_shape[0], -1, layer.input_shape[-1])
        for depth in range(layer.size):
            x = recur("lstm", x, *self._lstm_weights(layer, depth))
        return x.reshape(-1, layer.output_shape[-1])
