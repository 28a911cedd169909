"""Every layer on tf.nn's operators, in NHWC. Keras's BatchNorm and optimiser are not fused."""

import functools
import os
from typing import ClassVar, Dict, List, Tuple

import tensorflow as tf

from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.passes import LayerPass
from dlbench.frameworks.tensorflow.transformer import SELF_GATED, attend, normalise_rows
from dlbench.specs.kernels.attention import attention_of
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.network import Layer


def stored_order(layer: Layer, rank: int) -> Tuple[int, ...]:
    """The transposition from a weight of the spec to TensorFlow's."""
    if layer.kind == "lstm":
        return tuple(reversed(range(rank)))
    # A dense layer's stays (out, in): fcn5's step is a quarter faster that way.
    return (2, 3, 1, 0) if rank == 4 else tuple(range(rank))


@functools.lru_cache(maxsize=None)
def _has_vendor_bfloat16() -> bool:
    with open("/proc/cpuinfo") as file:
        onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and " avx512f" in file.read()
    return onednn or bool(tf.config.get_visible_devices("GPU"))


class TensorflowPass(LayerPass):
    """One forward pass, computed in `dtype`. In training it assigns the running statistics."""

    activations: ClassVar = {
        "relu": tf.nn.relu,
        "sigmoid": tf.sigmoid,
        "tanh": tf.tanh,
        **{name.replace("-", "_"): function for name, function in SELF_GATED.items()},
    }

    def __init__(self, tensors: Dict[str, Tensor], dtype: str, training: bool, cudnn: bool) -> None:
        super().__init__(tensors, training)
        self._dtype, self._cudnn = dtype, cudnn
        # Outside oneDNN, bias_add's gradient is summed in bfloat16, and a plain sum's in float32.
        narrow = training and dtype == "bfloat16" and not _has_vendor_bfloat16()
        self._add_bias = tf.add if narrow else tf.nn.bias_add

    def _weight(self, layer: Layer, role: str) -> Tensor:
        return tf.cast(tf.convert_to_tensor(self._tensors[layer.key(role)]), self._dtype)

    def _biased(self, layer: Layer, y: Tensor) -> Tensor:
        return self._add_bias(y, self._weight(layer, "bias")) if layer.bias else y

    def _dense(self, layer: Layer, x: Tensor) -> Tensor:
        return self._biased(layer, tf.matmul(x, self._weight(layer, "weight"), transpose_b=True))

    def _conv(self, layer: Layer, x: Tensor) -> Tensor:
        # The gradient kernels for explicit padding are slower than a padding copy.
        same = layer.stride == 1 and layer.size == 2 * layer.pad + 1
        x, padding = (x, "SAME") if same else (_pad(layer, x, 0), "VALID")
        y = tf.nn.conv2d(x, self._weight(layer, "weight"), layer.stride, padding)
        return self._biased(layer, y)

    def _max_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return tf.nn.max_pool2d(_pad(layer, x, x.dtype.min), layer.size, layer.stride, "VALID")

    def _average_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return tf.nn.avg_pool2d(x, layer.size, layer.stride, "VALID")

    def _global_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return tf.reduce_mean(x, (1, 2))

    def _flatten(self, layer: Layer, x: Tensor) -> Tensor:
        return tf.reshape(tf.transpose(x, (0, 3, 1, 2)), (-1, *layer.output_shape))

    def _pad_channels(self, layer: Layer, x: Tensor) -> Tensor:
        return tf.pad(
            x, [[0, 0], [0, 0], [0, 0], [0, layer.output_shape[0] - layer.input_shape[0]]]
        )

    def _batchnorm(self, layer: Layer, x: Tensor) -> Tensor:
        gamma, beta, *running = (self._tensors[layer.key(role)] for role in layer.tensors())
        image = x if len(layer.input_shape) == 3 else x[:, None, None]
        if self._dtype == "float64":  # The fused operator has none.
            batch = tf.nn.moments(image, (0, 1, 2)) if self._training else running
            y = tf.nn.batch_normalization(image, *batch, beta, gamma, EPSILON)
            updated = [KEEP * old + (1 - KEEP) * new for old, new in zip(running, batch)]
        else:
            y, *updated = tf.raw_ops.FusedBatchNormV3(
                x=image,
                scale=gamma,
                offset=beta,
                mean=running[0],
                variance=running[1],
                epsilon=EPSILON,
                exponential_avg_factor=1 - KEEP,
                is_training=self._training,
            )[:3]
        for variable, values in zip(running, updated if self._training else []):
            variable.assign(values, read_value=False)
        return y if image is x else tf.reshape(y, x.shape)

    def _layer_norm(self, layer: Layer, x: Tensor) -> Tensor:
        return normalise_rows(x, *[self._tensors[layer.key(role)] for role in layer.tensors()])

    _rms_norm = _layer_norm

    def _position(self, layer: Layer, x: Tensor) -> Tensor:
        table = self._weight(layer, "weight")[:, None]
        return tf.reshape(tf.reshape(x, (table.shape[0], -1, x.shape[1])) + table, x.shape)

    def _attention(self, layer: Layer, x: Tensor) -> Tensor:
        spec = attention_of(layer, x.shape[0] // layer.input_shape[0])
        heads = tf.reshape(x, (spec.queries, spec.batch_size, -1, spec.head_size))
        parts = tf.split(heads, [spec.heads, spec.kv_heads, spec.kv_heads], 2)
        y = attend(spec, *[tf.transpose(part, (1, 2, 0, 3)) for part in parts])
        return tf.reshape(tf.transpose(y, (2, 0, 1, 3)), (x.shape[0], -1))

    def _embedding(self, layer: Layer, x: Tensor) -> Tensor:
        return tf.cast(tf.gather(self._tensors[layer.key("weight")], x), self._dtype)

    def _lstm(self, layer: Layer, x: Tensor) -> Tensor:
        (steps, hidden), batch = layer.output_shape, x.shape[0] // layer.output_shape[0]
        zeros = tf.zeros((batch, hidden), self._dtype)
        for depth in range(layer.size):
            weights = list(self._lstm_weights(layer, depth))
            run = self._fused if self._cudnn else self._looped
            x = tf.reshape(run(x, weights, steps, zeros), (-1, hidden))
        return x

    def _fused(self, x: Tensor, weights: List[Tensor], steps: int, zeros: Tensor) -> Tensor:
        parts = [
            tf.transpose(weights[0]),
            tf.transpose(weights[1]),
            weights[2],
            tf.zeros_like(weights[2]),
        ]
        return tf.raw_ops.CudnnRNN(
            input=tf.reshape(x, (steps, zeros.shape[0], -1)),
            input_h=zeros[None],
            input_c=zeros[None],
            params=tf.concat([tf.reshape(part, [-1]) for part in parts], 0),
            is_training=self._training,
        )[0]

    def _looped(self, x: Tensor, weights: List[Tensor], steps: int, zeros: Tensor) -> Tensor:
        def cell(state: List[Tensor], projected: Tensor) -> List[Tensor]:
            i, f, g, o = tf.split(projected + tf.matmul(state[0], weights[1]), 4, 1)
            inner = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
            return [tf.sigmoid(o) * tf.tanh(inner), inner]

        # One product projects the inputs of all the steps.
        inputs = self._add_bias(tf.matmul(x, weights[0]), weights[2])
        return tf.scan(cell, tf.reshape(inputs, (steps, zeros.shape[0], -1)), [zeros, zeros])[0]


def _pad(layer: Layer, x: Tensor, value: float) -> Tensor:
    sides = [[0, 0], [layer.pad] * 2, [layer.pad] * 2, [0, 0]]
    return tf.pad(x, sides, constant_values=value) if layer.pad else x
