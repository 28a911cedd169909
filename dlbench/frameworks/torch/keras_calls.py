"""A Keras model in PyTorch: eagerly, as Keras has it, or under torch.compile."""

from typing import Any, List, Sequence

import torch

from dlbench.errors import Unsupported
from dlbench.frameworks._keras.calls import Function, KerasCalls
from dlbench.frameworks.backend import Backend, Tensor
from dlbench.frameworks.runner import RunFacts
from dlbench.frameworks.torch.runner import as_compiled


class TorchCalls(KerasCalls):
    def __init__(self, backend: Backend, model: Any, execution: str) -> None:
        super().__init__(backend, model, execution)
        if execution == "graph":
            raise Unsupported("TorchScript cannot trace a Keras model; try torch:compiled")
        self.execution = execution or "eager"
        self.route = "eagerly" if self.execution == "eager" else "torch.compile"

    def _in_mode(self, function: Function) -> Any:
        return function if self.execution == "eager" else torch.compile(function, dynamic=False)

    def inference(self, forward: Function, example: Sequence[Tensor]) -> Function:
        context = torch.inference_mode if self.execution == "eager" else torch.no_grad
        call: Function = context()(self._in_mode(forward))
        return call

    def _differentiated(self, loss: Function) -> Function:
        weights: List[Tensor] = [variable.value for variable in self.model.trainable_variables]
        compute = self._in_mode(loss)

        def both(*tensors: Tensor) -> Any:
            value = compute(*tensors)
            return value.detach(), torch.autograd.grad(value, weights, allow_unused=True)

        return both

    def gradients(self, loss: Function, example: Sequence[Tensor]) -> Function:
        both = self._differentiated(loss)
        return lambda *tensors: both(*tensors)[1]

    def step(self, loss: Function, optimiser: Any, example: Sequence[Tensor]) -> Function:
        both, variables = self._differentiated(loss), self.model.trainable_variables

        def take_step(*tensors: Tensor) -> Any:
            value, gradients = both(*tensors)
            with torch.no_grad():
                optimiser.apply(list(gradients), variables)
            return [value]

        return take_step

    def read_back(self, facts: RunFacts) -> RunFacts:
        return as_compiled(facts) if self.execution == "compiled" else facts


CALLS = TorchCalls
