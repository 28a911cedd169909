"""A model as one jitted function, which is given its weights' buffers to update."""

from typing import Any, Dict, Tuple

import jax
import numpy as np

from dlbench.errors import Unavailable
from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.jax.backend import in_mode, in_precision
from dlbench.frameworks.jax.layers import JaxPass
from dlbench.frameworks.model import Model, Task
from dlbench.specs.network import Network, is_state, walk

try:
    import optax
except ImportError:
    raise Unavailable("JAX's models need optax in the same interpreter") from None

Tensors = Dict[str, Tensor]
_TABLES = ("embedding", "position")
_ORDERS = {2: (1, 0), 4: (2, 3, 1, 0)}


class JaxModel(Model):
    has_adamw = True

    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        self._orders = {
            layer.key(role): (0, 1) if layer.kind in _TABLES else _ORDERS.get(len(shape), (0,))
            for layer in walk(network.layers)
            for role, shape in layer.tensors().items()
        }
        self._execution = task.execution or "compiled"
        train = in_precision(task.dtype, backend.setup, self._train)
        infer = in_precision(task.dtype, backend.setup, lambda *given: self._logits(False, *given))
        self._step = in_mode(self._execution, train, donate_argnums=(0, 1, 2))
        self._predict = in_mode(self._execution, infer)
        self._load(weights)
        self.route = "jax.lax" + (
            f", optax.{'adamw' if network.adam else 'sgd'}" if task.training else ""
        )

    def _load(self, weights: Arrays) -> None:
        self._learned: Tensors = {}
        self._statistics: Tensors = {}
        for key, order in self._orders.items():
            tensor = self.backend.place(weights[key].transpose(order), self.task.storage)
            (self._statistics if is_state(key) else self._learned)[key] = tensor

    def _optimiser(self, rates: Tensor) -> Any:
        """Makes the optimiser from the learning rate, and AdamW's epsilon and decay."""
        limit, adam = self.network.clip_norm, self.network.adam
        if adam:
            optimiser = optax.adamw(
                rates[0], adam.beta1, adam.beta2, rates[1], weight_decay=rates[2]
            )
        else:
            optimiser = optax.sgd(rates[0], self.network.momentum or None)
        return (
            optimiser if limit is None else optax.chain(optax.clip_by_global_norm(limit), optimiser)
        )

    def _logits(
        self, training: bool, learned: Tensors, statistics: Tensors, x: Tensor
    ) -> Tuple[Tensor, Tensors]:
        dtype = "bfloat16" if self.task.dtype == "bfloat16" else self.task.storage
        forward = JaxPass({**learned, **statistics}, training, dtype)
        inputs = x if self.network.vocabulary else x.astype(dtype)
        return forward.through(self.network.layers, inputs), forward.statistics if training else {}

    def _train(
        self,
        learned: Tensors,
        statistics: Tensors,
        history: Any,
        rates: Tensor,
        x: Tensor,
        y: Tensor,
    ) -> Tuple[Any, ...]:
        def loss_of(learned: Tensors) -> Tuple[Tensor, Tuple[Tensor, Tensors]]:
            results = self._logits(True, learned, statistics, x)
            wide = results[0].astype(self.task.storage)
            losses = optax.softmax_cross_entropy_with_integer_labels(wide, y)
            return losses.sum() / self.task.batch_size, results

        (loss, (logits, after)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learned)
        changes, history = self._optimiser(rates).update(gradients, history, learned)
        return loss, logits, optax.apply_updates(learned, changes), after, history

    def restart(self, weights: Arrays, lr: float) -> None:
        self._load(weights)
        rates = np.array([lr, *(self.network.adam or ())[2:]])
        self._rates = self.backend.place(rates, self.task.storage)
        self._history = self._optimiser(self._rates).init(self._learned)

    def read(self, key: str) -> np.ndarray:
        tensor = (self._statistics if is_state(key) else self._learned)[key]
        return self.backend.fetch(tensor).transpose(np.argsort(self._orders[key]))

    def parameters(self) -> int:
        return sum(tensor.size for tensor in self._learned.values())

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x
        dtype = "int32" if self.network.vocabulary else self.task.storage
        return self.backend.place(x, dtype), self.backend.place(y, "int32")

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        loss, logits, self._learned, self._statistics, self._history = self._step(
            self._learned, self._statistics, self._history, self._rates, x, y
        )
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        return self._predict(self._learned, self._statistics, x)[0]

    def execution(self) -> str:
        return self._execution


MODEL = JaxModel
