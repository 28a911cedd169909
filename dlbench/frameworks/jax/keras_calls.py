"""A Keras model in JAX: as a pure function of its variables, under jax.jit."""

from typing import Any, List, Optional, Sequence, Tuple

import jax
import keras

from dlbench.frameworks._keras.calls import Function, KerasCalls
from dlbench.frameworks.backend import Backend, Tensor
from dlbench.frameworks.jax.backend import in_mode

State = List[List[Tensor]]  # The values of the trainable variables, the others and the optimiser's.


class JaxCalls(KerasCalls):
    def __init__(self, backend: Backend, model: Any, execution: str) -> None:
        super().__init__(backend, model, execution)
        self.execution = execution or "compiled"
        self.route = "jax.jit" if self.execution == "compiled" else "eagerly"
        self._variables: State = [model.trainable_variables, model.non_trainable_variables, []]
        self._state: Optional[State] = None  # Between steps, it stays out of the variables.

    def _values(self) -> State:
        return [[variable.value for variable in part] for part in self._variables]

    def _pure(self, function: Function) -> Function:
        """The new function also takes the variables, and gives the untrained ones back."""
        trained, others, _ = self._variables

        def pure(weights: Any, rest: Any, tensors: Sequence[Tensor]) -> Tuple[Any, List[Tensor]]:
            mapping = [*zip(trained, weights), *zip(others, rest)]
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                result = function(*tensors)
            return result, list(map(scope.get_current_value, others))

        return pure

    def inference(self, forward: Function, example: Sequence[Tensor]) -> Function:
        pure, (weights, rest, _) = self._pure(forward), self._values()
        call = in_mode(self.execution, lambda *given: pure(*given)[0])
        return lambda *tensors: call(weights, rest, tensors)

    def gradients(self, loss: Function, example: Sequence[Tensor]) -> Function:
        differentiated = jax.grad(self._pure(loss), has_aux=True)
        call = in_mode(self.execution, lambda *given: differentiated(*given)[0])
        return lambda *tensors: call(*self._values()[:2], tensors)

    def step(self, loss: Function, optimiser: Any, example: Sequence[Tensor]) -> Function:
        self._variables[2] = optimiser.variables
        differentiated = jax.value_and_grad(self._pure(loss), has_aux=True)

        def pure_step(state: State, tensors: Sequence[Tensor]) -> Tuple[Tensor, State]:
            weights, rest, moments = state
            (value, rest), gradients = differentiated(weights, rest, tensors)
            weights, moments = optimiser.stateless_apply(moments, gradients, weights)
            return value, [weights, rest, moments]

        call = in_mode(self.execution, pure_step, donate_argnums=0)

        def take_step(*tensors: Tensor) -> Any:
            value, self._state = call(self._state or self._values(), tensors)
            return [value]

        return take_step

    def hand_back(self) -> None:
        for variables, values in zip(self._variables, self._state or ()):
            for variable, value in zip(variables, values):
                variable.assign(value)
        self._state = None


CALLS = JaxCalls
