"""What the models of frameworks with functional operators share."""

from typing import Mapping, Sequence

from dlbench.frameworks.backend import Tensor
from dlbench.specs.network import Layer


class LayerPass:
    """One forward pass. A subclass has a method `_KIND(layer, x)` for each kind of layer."""

    def __init__(self, tensors: Mapping[str, Tensor], training: bool) -> None:
        self._tensors, self._training = tensors, training

    def through(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            x = getattr(self, "_" + layer.kind)(layer, x)
        return x

    def _weight(self, layer: Layer, role: str) -> Tensor:
        return self._tensors[layer.key(role)]

    def _lstm_weights(self, layer: Layer, depth: int) -> Sequence[Tensor]:
        return [self._weight(layer, f"{role}{depth}") for role in ("w_ih", "w_hh", "bias")]

    def _residual(self, layer: Layer, x: Tensor) -> Tensor:
        return self.through(layer.body, x) + self.through(layer.shortcut, x)
