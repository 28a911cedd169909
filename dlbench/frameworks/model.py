"""What a worker needs from a model that a framework has built."""

import abc
from typing import NamedTuple, Optional, Tuple

import numpy as np

from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.specs.network import Network


class Task(NamedTuple):
    """What a model is built for."""

    batch_size: int
    training: bool = True
    dtype: str = "float32"  # With bfloat16, the weights and the loss stay in float32.
    execution: Optional[str] = None  # None leaves the choice to the framework.

    @property
    def storage(self) -> str:
        """The type of the weights and the inputs."""
        return "float64" if self.dtype == "float64" else "float32"


class Model(abc.ABC):
    """Weights come and go in the spec's layouts. Raises Unsupported where it cannot be built.

    Built for inference, it keeps the weights that it was first given, and may fold them.
    """

    route: str  # Its layers, layout and optimiser.
    # Where the backend has a collective, a step averages the ranks' gradients unless this is set.
    alone = False
    has_adamw = False  # If so, `restart` takes AdamW's constants from `network` anew.

    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        self.backend, self.network, self.task = backend, network, task

    @abc.abstractmethod
    def restart(self, weights: Arrays, lr: float) -> None:
        """Readies it to train from these weights, with no momentum built up."""

    @abc.abstractmethod
    def read(self, key: str) -> np.ndarray:
        """A weight or a running statistic, as it is now."""

    @abc.abstractmethod
    def parameters(self) -> int:
        """The number of trainable values, counted in the framework's own objects."""

    @abc.abstractmethod
    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        """An arranged batch, on the device and in the layout that the model takes."""

    @abc.abstractmethod
    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        """Trains on a batch. Returns the loss and the logits from before the update."""

    @abc.abstractmethod
    def predict(self, x: Tensor) -> Tensor:
        """The logits, with BatchNorm on its running statistics."""

    @abc.abstractmethod
    def execution(self) -> str:
        """The mode that really ran."""
