"""A model as one ONNX graph in NCHW, whose weights are constants, as an export would give."""

from typing import Optional, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.backend import OnnxBackend, RunnerOutput
from dlbench.frameworks._onnx.graph import Graph, Value
from dlbench.frameworks._onnx.kernels import recur, recurrent_weights
from dlbench.frameworks._onnx.outline import import_onnx
from dlbench.frameworks.backend import Arrays, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.passes import LayerPass
from dlbench.specs.kernels.batchnorm import EPSILON
from dlbench.specs.network import Layer, Network, is_state

import_onnx()  # Or its import would count into a model's first call.


class _Pass(LayerPass):
    def __init__(self, weights: Arrays) -> None:
        super().__init__(weights, training=False)
        self.parameters = 0  # Of those that went into the graph.

    def _weight(self, layer: Layer, role: str) -> Tensor:
        array = super()._weight(layer, role)
        self.parameters += 0 if is_state(role) else array.size
        return array

    def _constants(self, layer: Layer, x: Value) -> Tuple[Value, ...]:
        return tuple(x.graph.constant(self._weight(layer, role)) for role in layer.tensors())

    def _dense(self, layer: Layer, x: Value) -> Value:
        return x.apply("Gemm", *self._constants(layer, x), transB=1)

    def _window(self, operator: str, layer: Layer, x: Value) -> Value:
        return x.apply(
            operator,
            *self._constants(layer, x),
            kernel_shape=[layer.size] * 2,
            strides=[layer.stride] * 2,
            pads=[layer.pad] * 4,
        )

    def _conv(self, layer: Layer, x: Value) -> Value:
        return self._window("Conv", layer, x)

    def _max_pool(self, layer: Layer, x: Value) -> Value:
        return self._window("MaxPool", layer, x)

    def _average_pool(self, layer: Layer, x: Value) -> Value:
        return self._window("AveragePool", layer, x)

    def _global_pool(self, layer: Layer, x: Value) -> Value:
        return x.apply("GlobalAveragePool").apply("Flatten")

    def _flatten(self, layer: Layer, x: Value) -> Value:
        return x.apply("Flatten")

    def _pad_channels(self, layer: Layer, x: Value) -> Value:
        more = layer.output_shape[0] - layer.input_shape[0]
        return x.apply("Pad", x.graph.integers(0, 0, 0, 0, 0, more, 0, 0))

    def _batchnorm(self, layer: Layer, x: Value) -> Value:
        return x.apply("BatchNormalization", *self._constants(layer, x), epsilon=EPSILON)

    def _relu(self, layer: Layer, x: Value) -> Value:
        return x.apply("Relu")

    def _sigmoid(self, layer: Layer, x: Value) -> Value:
        return x.apply("Sigmoid")

    def _tanh(self, layer: Layer, x: Value) -> Value:
        return x.apply("Tanh")

    def _embedding(self, layer: Layer, x: Value) -> Value:
        return self._constants(layer, x)[0].apply("Gather", x)

    def _lstm(self, layer: Layer, x: Value) -> Value:
        hidden, x = (
            layer.output_shape[-1],
            x.reshape(layer.input_shape[0], -1, layer.input_shape[-1]),
        )
        for depth in range(layer.size):
            w_ih, w_hh, bias = self._lstm_weights(layer, depth)
            weights = recurrent_weights("lstm", w_ih, w_hh, bias, np.zeros_like(bias))
            x = recur("lstm", hidden, x, *map(x.graph.constant, weights))
        return x.reshape(-1, hidden)

    def _residual(self, layer: Layer, x: Value) -> Value:
        body: Value = self.through(layer.body, x)
        return body.apply("Add", self.through(layer.shortcut, x))


class OnnxModel(Model):
    def __init__(self, backend: OnnxBackend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        backend.require_forward_graph(task.training, task.execution, task.dtype)
        if task.dtype == "float64":
            raise Unsupported(f"{backend.plain_cpu} lacks float64 operators that models need")
        self._input_dtype = "int64" if network.vocabulary else "float32"
        x = network.arrange(np.zeros((task.batch_size, *network.input), self._input_dtype))
        forward = _Pass(weights)
        logits = forward.through(network.layers, Graph().input("x", x))
        self._runner, self._parameters = backend.load(logits, task.dtype), forward.parameters
        logits.graph.constants.clear()
        self._batch: Optional[np.ndarray] = None
        self.route = "an ONNX graph, with constant weights"

    def restart(self, weights: Arrays, lr: float) -> None:
        raise Unsupported(f"{self.backend.plain_cpu} does not train")

    def read(self, key: str) -> np.ndarray:
        raise Unsupported(f"{self.backend.plain_cpu} folds its weights")

    def parameters(self) -> int:
        return self._parameters

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        self._bind(self.backend.place(x, self._input_dtype))
        return self._batch, y

    def _bind(self, x: np.ndarray) -> None:
        self._batch = x
        self._runner.refill({"x": x})

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        raise Unsupported(f"{self.backend.plain_cpu} does not train")

    def predict(self, x: Tensor) -> Tensor:
        if x is not self._batch:
            self._bind(x)
        return RunnerOutput(self._runner, self._runner.run())

    def execution(self) -> str:
        return self._runner.facts().execution
