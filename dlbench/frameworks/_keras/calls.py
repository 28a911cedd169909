"""What each back end of Keras does in its own way."""

import abc
import importlib
from typing import Any, Callable, List, Sequence

import keras

from dlbench.frameworks.backend import Backend, Tensor
from dlbench.frameworks.runner import RunFacts

Function = Callable[..., Any]  # Takes the model's inputs, and then any targets.


class KerasCalls(abc.ABC):
    """Turns functions of a model's variables into calls, which the framework waits for."""

    execution: str
    route: str

    def __init__(self, backend: Backend, model: Any, execution: str) -> None:
        """An empty `execution` is what Keras itself would choose."""
        self.backend, self.model = backend, model

    @abc.abstractmethod
    def inference(self, forward: Function, example: Sequence[Tensor]) -> Function: ...

    @abc.abstractmethod
    def gradients(self, loss: Function, example: Sequence[Tensor]) -> Function:
        """Its call gives the gradient of each trainable variable, or None, and changes none."""

    @abc.abstractmethod
    def step(self, loss: Function, optimiser: Any, example: Sequence[Tensor]) -> Function:
        """Its call updates the variables, and gives a list with the loss."""

    def hand_back(self) -> None:  # noqa: B027
        """Makes the variables hold what the steps have made of them, until the next step."""

    def read_back(self, facts: RunFacts) -> RunFacts:
        return facts


def calls_for(backend: Backend, model: Any, execution: str) -> KerasCalls:
    module = importlib.import_module(f"dlbench.frameworks.{keras.backend.backend()}.keras_calls")
    calls: KerasCalls = module.CALLS(backend, model, execution)
    return calls


def apply_model(model: Any, tensors: Sequence[Tensor], training: bool) -> Any:
    """Calls it on its inputs, given as a flat list."""
    is_single = isinstance(model, keras.Sequential)
    given = tensors[0] if is_single else keras.tree.pack_sequence_as(model.input, list(tensors))
    return model(given, training=training)


def outputs_of(model: Any, tensors: Sequence[Tensor]) -> List[Tensor]:
    return list(keras.tree.flatten(apply_model(model, tensors, training=False)))


def output_layers(model: Any) -> List[Any]:
    """Gives the layer that makes each output, inside any nested model."""
    layers = []
    for output in model.outputs:
        layer, _, place = output._keras_history
        layers.append(output_layers(layer)[place] if isinstance(layer, keras.Model) else layer)
    return layers


def output_names(model: Any) -> List[str]:
    if isinstance(getattr(model, "output", None), dict):
        return [".".join(map(str, path)) for path, _ in keras.tree.flatten_with_path(model.output)]
    names = [output._keras_history.operation.name for output in model.outputs]
    return [name if names.count(name) == 1 else f"{name}.{n}" for n, name in enumerate(names)]


def activation_of(layer: Any) -> str:
    own = getattr(layer, "activation", None)
    return str(getattr(own, "__name__", type(layer).__name__)).lower()
