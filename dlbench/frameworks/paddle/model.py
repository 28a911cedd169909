"""A model on paddle.nn.functional, in NCHW, with Paddle's own optimiser and clipping.

It is the example for plug-ins, so it imports as they must.
"""

import functools
from typing import ClassVar, Tuple

import numpy as np
import paddle
from paddle.nn import functional

from dlbench.plugin import (
    Arrays,
    Backend,
    Layer,
    LayerPass,
    Model,
    Network,
    Task,
    Tensor,
    Unsupported,
    is_state,
    walk,
)

from .backend import in_mode
from .kernels import normalise, recur


class _Pass(LayerPass):
    activations: ClassVar = {
        "relu": functional.relu,
        "sigmoid": functional.sigmoid,
        "tanh": paddle.tanh,
    }

    def _bias(self, layer: Layer) -> Tensor:
        return self._weight(layer, "bias") if layer.bias else None

    def _dense(self, layer: Layer, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight(layer, "weight"), self._bias(layer))

    def _conv(self, layer: Layer, x: Tensor) -> Tensor:
        weight = self._weight(layer, "weight")
        return functional.conv2d(x, weight, self._bias(layer), layer.stride, layer.pad)

    def _max_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, layer.size, layer.stride, layer.pad)

    def _average_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, layer.size, layer.stride)

    def _global_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def _flatten(self, layer: Layer, x: Tensor) -> Tensor:
        return x.flatten(1)

    def _pad_channels(self, layer: Layer, x: Tensor) -> Tensor:
        return functional.pad(
            x, [0, 0, 0, layer.output_shape[0] - layer.input_shape[0], 0, 0, 0, 0]
        )

    def _batchnorm(self, layer: Layer, x: Tensor) -> Tensor:
        return normalise(x, [self._weight(layer, role) for role in layer.tensors()], self._training)

    def _embedding(self, layer: Layer, x: Tensor) -> Tensor:
        return functional.embedding(x, self._weight(layer, "weight"))

    def _lstm(self, layer: Layer, x: Tensor) -> Tensor:
        by_depth = [self._lstm_weights(layer, depth) for depth in range(layer.size)]
        weights = [matrix for parts in by_depth for matrix in parts[:2]]
        weights += [bias for parts in by_depth for bias in (parts[2], parts[2] * 0)]
        sequence = x.reshape([layer.input_shape[0], -1, layer.input_shape[-1]])
        return recur("lstm", sequence, weights, self._training).flatten(0, 1)


class PaddleModel(Model):
    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        if task.dtype == "bfloat16" and backend.setup.gpu is None:
            raise Unsupported("Paddle's mixed precision is for GPUs")
        if task.dtype == "float64" and any(map(is_state, weights)):
            raise Unsupported("Paddle holds BatchNorm's epsilon as a float32, which float64 shows")
        dense = [layer for layer in walk(network.layers) if layer.kind == "dense"]
        self._flipped = {layer.key("weight") for layer in dense}  # Paddle's are (in, out).
        self._tensors = {}
        for key, shape in network.tensors().items():
            tensor = self._tensors[key] = paddle.create_parameter(
                list(shape[::-1] if key in self._flipped else shape),
                task.storage,
                default_initializer=paddle.nn.initializer.Constant(),
            )
            tensor.stop_gradient = is_state(key)
        self._learned = [tensor for tensor in self._tensors.values() if not tensor.stop_gradient]
        self._load(weights)
        self._execution = task.execution or "eager"
        self._infer, self._train = (
            in_mode(self._execution, functools.partial(self._logits, training))
            for training in (False, True)
        )
        self._multi = task.dtype != "float64"
        update = (
            ("multi-tensor " if self._multi else "") + "Momentum" if network.momentum else "SGD"
        )
        self.route = "paddle.nn.functional" + (f", {update}" if task.training else "")

    def _logits(self, training: bool, x: Tensor, *tensors: Tensor) -> Tensor:
        """The weights are arguments, since a trace cannot hand captured ones to every operator."""
        forward = _Pass(dict(zip(self._tensors, tensors)), training)
        if self.task.dtype != "bfloat16":
            return forward.through(self.network.layers, x)
        with paddle.amp.auto_cast(dtype="bfloat16"):
            return forward.through(self.network.layers, x).astype("bfloat16")

    def _load(self, weights: Arrays) -> None:
        for key, tensor in self._tensors.items():
            values = weights[key].T if key in self._flipped else weights[key]
            tensor.set_value(values.astype(self.task.storage, "C"))

    def restart(self, weights: Arrays, lr: float) -> None:
        self._load(weights)
        limit, momentum = self.network.clip_norm, self.network.momentum
        clip = None if limit is None else paddle.nn.ClipGradByGlobalNorm(limit)
        options = {"parameters": self._learned, "grad_clip": clip}
        if momentum:
            self._optimiser = paddle.optimizer.Momentum(
                lr, momentum, use_multi_tensor=self._multi, **options
            )
        else:
            self._optimiser = paddle.optimizer.SGD(lr, **options)

    def read(self, key: str) -> np.ndarray:
        values = self.backend.fetch(self._tensors[key])
        return values.T if key in self._flipped else values

    def parameters(self) -> int:
        return sum(int(tensor.size) for tensor in self._learned)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        dtype = "int64" if self.network.vocabulary else self.task.storage
        return self.backend.place(x, dtype), self.backend.place(y, "int64")

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        logits = self._train(x, *self._tensors.values())
        wide = logits.astype(self.task.storage)
        loss = functional.cross_entropy(wide, y, reduction="sum") / self.task.batch_size
        loss.backward()
        self._optimiser.step()
        self._optimiser.clear_grad(set_to_zero=False)
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        with paddle.no_grad():
            return self._infer(x, *self._tensors.values())

    def execution(self) -> str:
        return self._execution


MODEL = PaddleModel
