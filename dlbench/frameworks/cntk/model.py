"""A model on CNTK's operators, with its Trainer and learners."""

from typing import Any, ClassVar, Mapping, Tuple

import cntk
import numpy as np

from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.cntk.backend import Held, as_value, holder, require_support, values_of
from dlbench.frameworks.cntk.kernels import convolve, normalise, recur
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.passes import LayerPass
from dlbench.specs.network import Layer, Network, is_state


class _Pass(LayerPass):
    activations: ClassVar = {"relu": cntk.relu, "sigmoid": cntk.sigmoid, "tanh": cntk.tanh}

    def __init__(self, tensors: Mapping[str, Tensor], batch_size: int) -> None:
        super().__init__(tensors, training=True)
        self._batch_size = batch_size

    def _dense(self, layer: Layer, x: Tensor) -> Tensor:
        y = cntk.times(x, self._weight(layer, "weight"))
        return y + self._weight(layer, "bias") if layer.bias else y

    def _conv(self, layer: Layer, x: Tensor) -> Tensor:
        y = convolve(x, self._weight(layer, "weight"), (layer.stride,) * 2, (layer.pad,) * 2)
        return y + cntk.reshape(self._weight(layer, "bias"), (-1, 1, 1)) if layer.bias else y

    def _max_pool(self, layer: Layer, x: Tensor) -> Tensor:
        if layer.pad:
            x = cntk.pad(x, [(0, 0), *[(layer.pad,) * 2] * 2], constant_value=-1e30)
        return cntk.pooling(x, cntk.MAX_POOLING, (layer.size,) * 2, (layer.stride,) * 2)

    def _average_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return cntk.pooling(x, cntk.AVG_POOLING, (layer.size,) * 2, (layer.stride,) * 2)

    def _global_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return cntk.reshape(
            cntk.pooling(x, cntk.AVG_POOLING, layer.input_shape[1:]), layer.output_shape
        )

    def _flatten(self, layer: Layer, x: Tensor) -> Tensor:
        return cntk.reshape(x, layer.output_shape)

    def _pad_channels(self, layer: Layer, x: Tensor) -> Tensor:
        return cntk.pad(x, [(0, layer.output_shape[0] - layer.input_shape[0]), (0, 0), (0, 0)])

    def _batchnorm(self, layer: Layer, x: Tensor) -> Tensor:
        weights = [self._weight(layer, role) for role in layer.tensors()]
        if len(layer.input_shape) == 3:
            return normalise(x, weights, self._batch_size)
        image = cntk.reshape(x, (*layer.input_shape, 1, 1))
        return cntk.reshape(normalise(image, weights, self._batch_size), layer.input_shape)

    def _embedding(self, layer: Layer, x: Tensor) -> Tensor:
        return cntk.gather(self._weight(layer, "weight"), x)

    def _lstm(self, layer: Layer, x: Tensor) -> Tensor:
        for depth in range(layer.size):
            x = recur("lstm", x, *self._lstm_weights(layer, depth))
        return x


class CntkModel(Model):
    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        require_support(task.dtype, task.execution or "graph")
        self._flipped = network.tensors("dense", "lstm")
        self._tensors = {key: holder(self._stored(key, weights), is_state(key)) for key in weights}
        variable = cntk.sequence.input_variable if network.vocabulary else cntk.input_variable
        dtype = np.dtype(task.dtype).type
        self._x = variable(() if network.vocabulary else network.input, dtype)
        self._y = variable((), dtype)
        self._logits = _Pass(self._tensors, task.batch_size).through(network.layers, self._x)
        labels = cntk.one_hot(self._y, network.classes)
        self._losses = cntk.cross_entropy_with_softmax(self._logits, labels)
        self._both = cntk.combine([self._losses, self._logits])
        self._learned = set(self._logits.parameters)  # Each asking walks the whole graph.
        # Its learners clip each tensor by itself.
        update = "Trainer" if network.clip_norm is None else "its learner, clipped by NumPy"
        self.route = "CNTK's operators" + (f", {update}" if task.training else "")

    def _stored(self, key: str, weights: Arrays) -> np.ndarray:
        return (weights[key].T if key in self._flipped else weights[key]).astype(
            self.task.dtype, "C"
        )

    def restart(self, weights: Arrays, lr: float) -> None:
        for key, tensor in self._tensors.items():
            tensor.value = self._stored(key, weights)
        parameters, momentum = self._logits.parameters, self.network.momentum
        rate = cntk.learning_parameter_schedule(lr)
        if momentum:
            schedule = cntk.momentum_schedule(momentum)
            self._learner = cntk.momentum_sgd(parameters, rate, schedule, unit_gain=False)
        else:
            self._learner = cntk.sgd(parameters, rate)
        if self.network.clip_norm is None:
            self._learner = cntk.Trainer(self._logits, (self._losses, None), [self._learner])

    def read(self, key: str) -> np.ndarray:
        values = np.asarray(self._tensors[key].value)
        return values.T if key in self._flipped else values

    def parameters(self) -> int:
        return sum(int(np.prod(tensor.shape)) for tensor in self._logits.parameters)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        if self.network.vocabulary:  # CNTK takes sequence after sequence.
            x, y = (batch.reshape(self.network.steps, -1).T for batch in (x, y))
        x, y = (batch.astype(self.task.dtype, "C") for batch in (x, y))
        return as_value(x).deep_clone(), as_value(y).deep_clone()

    def _rows(self, logits: Any) -> Held:
        def read() -> np.ndarray:
            values = values_of(logits).reshape(self.task.batch_size, self.network.steps, -1)
            return values.swapaxes(0, 1).reshape(-1, self.network.classes)

        return Held(read)

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        given, size = {self._x: x, self._y: y}, self.task.batch_size
        losses, logits = self._losses.output, self._logits.output
        if self.network.clip_norm is None:
            # The public wrapper would copy the outputs into NumPy.
            results = {losses: None, logits: None}
            cntk.cntk_py.Trainer.train_minibatch(self._learner, given, False, results, cntk.cpu())
        else:
            state, results = self._both.forward(given, [losses, logits], {losses}, as_numpy=False)
            ones = np.ones(results[losses].shape, self.task.dtype)
            self._clip(self._both.backward(state, {losses: as_value(ones)}, self._learned))
        loss = Held(lambda: values_of(results[losses]).sum() / np.dtype(self.task.dtype).type(size))
        return loss, self._rows(results[logits])

    def _clip(self, sums: Mapping[Any, np.ndarray]) -> None:
        size, limit = self.task.batch_size, self.network.clip_norm or 0.0
        norm = sum(float(np.vdot(gradient, gradient)) for gradient in sums.values()) ** 0.5 / size
        for total in sums.values() if norm > limit else ():
            total *= limit / norm
        self._learner.update(sums, size)

    def predict(self, x: Tensor) -> Tensor:
        output = self._logits.output
        return self._rows(self._logits.forward({self._x: x}, [output], as_numpy=False)[1][output])

    def execution(self) -> str:
        return "graph"


MODEL = CntkModel
