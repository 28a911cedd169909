"""A model as one compiled function, whose updates are the optimiser."""

import abc
from typing import Any, Callable, Dict, List, Mapping, Tuple, Type

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._symbolic.backend import SymbolicBackend, Updates
from dlbench.frameworks._symbolic.kernels import Kernels
from dlbench.frameworks.backend import Arrays, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.passes import LayerPass
from dlbench.specs.network import Layer, Network, is_state, walk


class SymbolicPass(LayerPass):
    kernels: Kernels

    def __init__(self, tensors: Mapping[str, Tensor], training: bool) -> None:
        super().__init__(tensors, training)
        self.updates: Updates = []

    def _dense(self, layer: Layer, x: Tensor) -> Tensor:
        y = self.kernels.tensor.dot(x, self._weight(layer, "weight"))
        return y + self._weight(layer, "bias") if layer.bias else y

    def _global_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return x.mean((2, 3), acc_dtype=x.dtype)

    def _flatten(self, layer: Layer, x: Tensor) -> Tensor:
        return x.flatten(2)

    def _pad_channels(self, layer: Layer, x: Tensor) -> Tensor:
        tensor = self.kernels.tensor
        zeros = tensor.zeros((x.shape[0], layer.output_shape[0], x.shape[2], x.shape[3]), x.dtype)
        return tensor.set_subtensor(zeros[:, : layer.input_shape[0]], x)

    def _relu(self, layer: Layer, x: Tensor) -> Tensor:
        return self.kernels.tensor.switch(x > 0, x, 0)

    def _sigmoid(self, layer: Layer, x: Tensor) -> Tensor:
        return self.kernels.sigmoid(x)

    def _tanh(self, layer: Layer, x: Tensor) -> Tensor:
        return self.kernels.tensor.tanh(x)

    def _embedding(self, layer: Layer, x: Tensor) -> Tensor:
        return self._weight(layer, "weight")[x]

    def _lstm(self, layer: Layer, x: Tensor) -> Tensor:
        x = x.reshape((x.shape[0] // (x.shape[0] // layer.input_shape[0]), -1, x.shape[1]))
        for depth in range(layer.size):
            x = self.kernels.recur(
                "lstm", layer.output_shape[-1], x, *self._lstm_weights(layer, depth)
            )
        return x.reshape((-1, layer.output_shape[-1]))


class SymbolicModel(Model):
    forward: Type[SymbolicPass]
    backend: SymbolicBackend

    def __init__(
        self, backend: SymbolicBackend, network: Network, task: Task, weights: Arrays
    ) -> None:
        super().__init__(backend, network, task, weights)
        backend.require_compiled(task.execution or "compiled")
        for layer in walk(network.layers):
            if not hasattr(self.forward, "_" + layer.kind):
                raise Unsupported(f"{backend.plain_cpu} has no {layer.kind} operator")
        self._flipped = network.tensors("dense", "lstm")
        self._tensors = {
            key: backend.place(self._turned(key, weights[key]), task.dtype) for key in weights
        }
        self._learned = [tensor for key, tensor in self._tensors.items() if not is_state(key)]
        self._velocities = [
            backend.place(np.zeros_like(backend.fetch(tensor)), task.dtype)
            for tensor in (self._learned if task.training and network.momentum else [])
        ]
        self._lr = backend.place(np.zeros(()), task.dtype)
        self._functions: Dict[bool, Callable[..., List[np.ndarray]]] = {}
        self.route = "one function" + (", with SGD as its updates" if task.training else "")

    @abc.abstractmethod
    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Computes each row's cross-entropy."""

    def _turned(self, key: str, array: np.ndarray) -> np.ndarray:
        return array.T if key in self._flipped else array

    def _descend(self, loss: Tensor) -> Updates:
        tensor, number = self.forward.kernels.tensor, np.dtype(self.task.dtype).type
        steps = self.backend.library.grad(loss, self._learned)
        if self.network.clip_norm is not None:
            norm = tensor.sqrt(sum((step * step).sum() for step in steps))
            scale = tensor.minimum(number(self.network.clip_norm) / norm, 1)
            steps = [scale * step for step in steps]
        if self._velocities:
            momentum = number(self.network.momentum)
            steps = [momentum * old + step for old, step in zip(self._velocities, steps)]
        after = [weight - self._lr * step for weight, step in zip(self._learned, steps)]
        return [*zip(self._learned, after), *zip(self._velocities, steps)]

    def _run(self, training: bool, *batch: np.ndarray) -> List[np.ndarray]:
        if training not in self._functions:
            kind: Any = self.forward.kernels.tensor.TensorType
            inputs = [kind(array.dtype.name, self._unknown(array.ndim))() for array in batch]
            forward = self.forward(self._tensors, training)
            outputs = [forward.through(self.network.layers, inputs[0])]
            if training:
                size = np.dtype(self.task.dtype).type(self.task.batch_size)
                outputs.append(self._losses(outputs[0], inputs[1]).sum() / size)
                forward.updates += self._descend(outputs[1])
            self._functions[training] = self.backend.compile(inputs, outputs, forward.updates)
        return self._functions[training](*batch)

    @abc.abstractmethod
    def _unknown(self, rank: int) -> Tuple[object, ...]:
        """How a tensor type says that none of its sizes is fixed."""

    def restart(self, weights: Arrays, lr: float) -> None:
        for key, tensor in self._tensors.items():
            self.backend.refill(tensor, self._turned(key, weights[key]))
        for velocity in self._velocities:
            velocity.zero(borrow=True)
        self.backend.refill(self._lr, np.array(lr))

    def read(self, key: str) -> np.ndarray:
        return self._turned(key, self.backend.fetch(self._tensors[key]))

    def parameters(self) -> int:
        return sum(tensor.get_value(borrow=True).size for tensor in self._learned)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        dtype = "int64" if self.network.vocabulary else self.task.storage
        return x.astype(dtype, "C"), y.astype("int64")

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        logits, loss = self._run(True, x, y)
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        return self._run(False, x)[0]

    def execution(self) -> str:
        return "compiled"
