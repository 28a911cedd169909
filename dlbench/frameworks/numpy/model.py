"""A model trained in plain NumPy."""

from typing import Optional, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.numpy.layers import NumpyPass
from dlbench.specs.network import Adam, Network, is_state


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Computes each row's loss, and its gradient."""
    rows, shifted = np.arange(len(labels)), logits - logits.max(1, keepdims=True)
    chosen = shifted[rows, labels]
    gradient = np.exp(shifted, out=shifted)
    total = gradient.sum(1)
    gradient /= total[:, None]
    gradient[rows, labels] -= 1
    return np.log(total) - chosen, gradient


class NumpyTrainer:
    """A network with its weights and momentum. `Pass` explains `shares` and `doubt`."""

    def __init__(
        self,
        network: Network,
        weights: Arrays,
        lr: float,
        shares: Optional[np.ndarray] = None,
        doubt: float = 0.0,
    ) -> None:
        self.weights = weights
        self.gradient_norm = (
            0.0  # Of the last step, where the network clips it or `shares` are given.
        )
        self._network, self._lr, self._shares, self._doubt = network, lr, shares, doubt
        self._velocity: Arrays = {}
        self._squares: Arrays = {}
        self._steps = 0

    def predict(self, x: np.ndarray) -> np.ndarray:
        return NumpyPass(self.weights, training=False).through(self._network.layers, x)[0]

    def step(self, x: np.ndarray, y: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        network, forward = self._network, NumpyPass(self.weights, True, self._shares, self._doubt)
        logits, back = forward.through(network.layers, x, first=True)
        losses, gradient = cross_entropy(logits, y)
        if self._shares is None:
            shares = np.full(len(y), network.steps / len(y), logits.dtype)
        else:
            shares = np.tile(self._shares, network.steps)
        gradient *= shares[:, None]
        back(gradient)
        self._update(forward.gradients)
        return np.asarray(losses @ shares), logits

    def _update(self, gradients: Arrays) -> None:
        scale, momentum, limit = 1.0, self._network.momentum, self._network.clip_norm
        if limit is not None or self._shares is not None:
            squares = sum(float(np.vdot(item, item)) for item in gradients.values())
            self.gradient_norm = squares**0.5
        if limit is not None:
            scale = limit / max(self.gradient_norm, limit)
        if self._network.adam:
            self._adamw(self._network.adam, gradients, scale)
            return
        for key, change in gradients.items():
            change *= scale * self._lr
            if key in self._velocity:
                self._velocity[key] *= momentum
                change += self._velocity[key]
            if momentum:
                self._velocity[key] = change
            self.weights[key] -= change

    def _adamw(self, adam: Adam, gradients: Arrays, scale: float) -> None:
        self._steps += 1
        root = (1 - adam.beta2**self._steps) ** 0.5
        for key, gradient in gradients.items():
            if key not in self._velocity:
                self._velocity[key], self._squares[key] = (
                    np.zeros_like(gradient),
                    np.zeros_like(gradient),
                )
            mean, squares = self._velocity[key], self._squares[key]
            mean *= adam.beta1
            mean += (1 - adam.beta1) * scale * gradient
            gradient *= gradient
            gradient *= (1 - adam.beta2) * scale**2
            squares *= adam.beta2
            squares += gradient
            np.sqrt(squares, out=gradient)
            gradient += adam.epsilon * root
            np.divide(mean, gradient, out=gradient)
            gradient *= self._lr * root / (1 - adam.beta1**self._steps)
            self.weights[key] *= 1 - self._lr * adam.weight_decay
            self.weights[key] -= gradient


class NumpyModel(Model):
    route = "numpy.matmul and ufuncs, with im2col copies"
    has_adamw = True

    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        if task.dtype == "bfloat16":
            raise Unsupported("NumPy has no bfloat16")
        if task.execution not in (None, "eager"):
            raise Unsupported(f"NumPy has no {task.execution} mode")
        self.restart(weights, network.lr)

    def restart(self, weights: Arrays, lr: float) -> None:
        placed = {
            key: self.backend.place(array, self.task.storage) for key, array in weights.items()
        }
        self._trainer = NumpyTrainer(self.network, placed, lr)

    def read(self, key: str) -> np.ndarray:
        return self._trainer.weights[key]

    def parameters(self) -> int:
        weights = self._trainer.weights.items()
        return sum(array.size for key, array in weights if not is_state(key))

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        return x if self.network.vocabulary else self.backend.place(x, self.task.storage), y

    def step(self, x: np.ndarray, y: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        return self._trainer.step(x, y)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._trainer.predict(x)

    def execution(self) -> str:
        return "eager"


MODEL = NumpyModel
