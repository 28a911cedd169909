"""A Keras model in TensorFlow: in a graph, which XLA compiles on a GPU, as Keras has it."""

from typing import Any, Sequence

import tensorflow as tf

from dlbench.frameworks._keras.calls import Function, KerasCalls
from dlbench.frameworks._keras.loading import layers_of
from dlbench.frameworks.backend import Backend, Tensor

_ROUTES = {"eager": "eagerly", "graph": "tf.function", "compiled": "tf.function with XLA"}


class TensorflowCalls(KerasCalls):
    def __init__(self, backend: Backend, model: Any, execution: str) -> None:
        super().__init__(backend, model, execution)
        on_gpu = backend.setup.gpu is not None
        tf.config.set_soft_device_placement(on_gpu)  # Counters and seeds have no kernels there.
        compiles = on_gpu and all(layer.supports_jit for layer in layers_of(model))
        self.execution = execution or ("compiled" if compiles else "graph")
        self.route = _ROUTES[self.execution]

    def inference(self, forward: Function, example: Sequence[Tensor]) -> Function:
        if self.execution == "eager":
            return forward
        function = tf.function(forward, jit_compile=self.execution == "compiled")
        concrete: Function = function.get_concrete_function(*example)
        return concrete

    def _differentiated(self, loss: Function, tensors: Sequence[Tensor]) -> Any:
        with tf.GradientTape() as tape:
            value = loss(*tensors)
        return value, tape.gradient(value, self.model.trainable_variables)

    def gradients(self, loss: Function, example: Sequence[Tensor]) -> Function:
        def dense(*tensors: Tensor) -> Any:  # An embedding's comes as slices.
            found = self._differentiated(loss, tensors)[1]
            return [None if own is None else tf.convert_to_tensor(own) for own in found]

        return self.inference(dense, example)

    def step(self, loss: Function, optimiser: Any, example: Sequence[Tensor]) -> Function:
        def take_step(*tensors: Tensor) -> Any:
            value, gradients = self._differentiated(loss, tensors)
            optimiser.apply(gradients, self.model.trainable_variables)
            return [value]

        return self.inference(take_step, example)


CALLS = TensorflowCalls
