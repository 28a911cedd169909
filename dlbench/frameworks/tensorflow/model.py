"""A model as one tf.function: the forward pass, the gradients and the update."""

from typing import Any, Callable, Dict, List, Tuple

import numpy as np
import tensorflow as tf

from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.tensorflow import model_execution
from dlbench.frameworks.tensorflow.backend import mode_of
from dlbench.frameworks.tensorflow.layers import TensorflowPass, stored_order
from dlbench.frameworks.tensorflow.transformer import AdamWOptimiser
from dlbench.specs.network import Network, is_state, walk

_MOST_CONSTANTS = 1 << 25  # The graph's optimiser keeps about ten copies of each.


class TensorflowModel(Model):
    has_adamw = True

    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        setup = backend.setup
        self._orders = {
            layer.key(role): stored_order(layer, len(shape))
            for layer in walk(network.layers)
            for role, shape in layer.tensors().items()
        }
        self._tensors = {key: self._stored(key, array) for key, array in weights.items()}
        if task.training:
            self._tensors = {key: tf.Variable(value) for key, value in self._tensors.items()}
        self._learned = [tensor for key, tensor in self._tensors.items() if not is_state(key)]
        self._execution = task.execution or model_execution(network, task, setup)
        self._cudnn = setup.gpu is not None and self._execution != "compiled"
        small = network.parameters() <= _MOST_CONSTANTS
        self._folds = small and not task.training and self._execution != "eager"
        self._functions: Dict[Tuple[str, bool], Any] = {}
        if task.training:
            self._make_optimiser()
        facts = {
            "tf.nn": True,
            "NHWC": len(network.input) == 3,
            "CudnnRNN" if self._cudnn else "tf.scan over the cell": network.has("lstm"),
            "fused Adam and a decay" if network.adam else "fused SGD": task.training,
            "constant weights": self._folds,
        }
        self.route = ", ".join(fact for fact, holds in facts.items() if holds)

    def _stored(self, key: str, array: np.ndarray) -> Tensor:
        return self.backend.place(array.transpose(self._orders[key]), self.task.storage)

    def _make_optimiser(self) -> None:
        if self.network.adam:
            self._optimiser: Any = AdamWOptimiser(self._learned)
            return
        self._lr, train = tf.Variable(0, dtype=self.task.storage), tf.compat.v1.train
        if self.network.momentum:
            momentum = tf.constant(self.network.momentum, self.task.storage)
            self._optimiser = train.MomentumOptimizer(self._lr, momentum)
        else:
            self._optimiser = train.GradientDescentOptimizer(self._lr)
        # Creates its variables now: a function that creates any is traced twice.
        self._optimiser.apply_gradients((tf.zeros_like(item), item) for item in self._learned)

    def _logits(self, x: Tensor, training: bool = False) -> Tensor:
        dtype = "bfloat16" if self.task.dtype == "bfloat16" else self.task.storage
        inputs = x if self.network.vocabulary else tf.cast(x, dtype)
        tensors = self._tensors
        if self._folds:
            # A captured tensor is an input. Only constants of the graph itself are folded.
            with tf.init_scope():
                arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
            tensors = {key: tf.constant(array) for key, array in arrays.items()}
        forward = TensorflowPass(tensors, dtype, training, self._cudnn)
        return forward.through(self.network.layers, inputs)

    def _differentiate(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor, List[Tensor]]:
        with tf.GradientTape() as tape:
            logits = self._logits(x, training=True)
            wide = tf.cast(logits, self.task.storage)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, wide)
            loss = tf.reduce_sum(losses) / self.task.batch_size
        # An embedding's gradient comes as slices, whose repeats would be miscounted in the norm.
        gradients = [tf.convert_to_tensor(item) for item in tape.gradient(loss, self._learned)]
        return loss, logits, gradients

    def _update(self, gradients: List[Tensor]) -> None:
        if self.network.clip_norm is not None:
            gradients = tf.clip_by_global_norm(gradients, self.network.clip_norm)[0]
        self._optimiser.apply_gradients(zip(gradients, self._learned))

    def _train(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        loss, logits, gradients = self._differentiate(x, y)
        self._update(gradients)
        return loss, logits

    def _train_together(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        # XLA cannot compile the exchange, so it gets what comes before and after.
        parts: List[Any] = [self._differentiate, self._update]
        if self._execution == "compiled":
            parts = [tf.function(part, jit_compile=True, autograph=False) for part in parts]
        collective: Any = self.backend.collective
        loss, logits, gradients = parts[0](x, y)
        parts[1](gradients if self.alone else collective.reduce("MEAN", gradients))
        return loss, logits

    def _run(self, body: Callable[..., Any], *batch: Tensor) -> Any:
        if self._execution == "eager":
            return body(*batch)
        key = (body.__name__, self.alone)
        if key not in self._functions:
            compiled = self._execution == "compiled" and body != self._train_together
            function = tf.function(body, jit_compile=compiled, autograph=False)
            self._functions[key] = function.get_concrete_function(*batch)
        return self._functions[key](*batch)

    def restart(self, weights: Arrays, lr: float) -> None:
        for key, variable in self._tensors.items():
            variable.assign(self._stored(key, weights[key]))
        for variable in self._optimiser.variables():
            variable.assign(tf.zeros_like(variable))
        if self.network.adam:
            self._optimiser.constants.assign([lr, 0, *self.network.adam])
        else:
            self._lr.assign(lr)

    def read(self, key: str) -> np.ndarray:
        return self.backend.fetch(self._tensors[key]).transpose(np.argsort(self._orders[key]))

    def parameters(self) -> int:
        return sum(tensor.shape.num_elements() for tensor in self._learned)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        dtype = "int64" if self.network.vocabulary else self.task.storage
        inputs = self.backend.place(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x, dtype)
        return inputs, self.backend.place(y, "int64")

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        body = self._train_together if self.backend.collective else self._train
        loss, logits = self._run(body, x, y)
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        return self._run(self._logits, x)

    def execution(self) -> str:
        if self.backend.collective:
            return self._execution
        return next(map(mode_of, self._functions.values()), "eager")


MODEL = TensorflowModel
