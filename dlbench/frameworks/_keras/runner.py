"""A Keras model's inference and training step, in any back end."""

import contextlib
import re
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import keras
import numpy as np

from dlbench.checking.updates import WATCHED, Update
from dlbench.errors import Unsupported
from dlbench.frameworks._keras.calls import (
    Function,
    activation_of,
    apply_model,
    calls_for,
    output_layers,
    output_names,
    outputs_of,
)
from dlbench.frameworks._keras.loading import layers_of
from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.runner import NativeRunner, RunFacts, RunSettings
from dlbench.specs.module import WIDE
from dlbench.specs.options import Shape

_USUAL_LOSSES = {"softmax": "sparse_categorical_crossentropy", "sigmoid": "binary_crossentropy"}
_RATES = ("dropout", "recurrent_dropout", "_dropout")  # Of layers that drop inside themselves.
_RANDOM = re.compile("Dropout|Noise|^Rand|Mix")


def compile_if_needed(model: Any) -> bool:
    """Gives the usual loss to a model that has none, and says whether it had its own."""
    if getattr(model, "loss", None):
        return True
    losses = [_USUAL_LOSSES.get(activation_of(layer), "mse") for layer in output_layers(model)]
    is_nested = len(losses) > 1 or isinstance(getattr(model, "output", None), dict)
    model.compile(
        keras.optimizers.AdamW(1e-4, weight_decay=0.01, epsilon=1e-8),
        keras.tree.pack_sequence_as(model.output, losses) if is_nested else losses[0],
    )
    return False


class KerasRunner(NativeRunner):
    def __init__(self, backend: Backend, model: Any, settings: RunSettings, inputs: Arrays) -> None:
        self._backend, self._model, self._settings = backend, model, settings
        self._calls, self._route = calls_for(backend, model, settings.execution), ""
        self._tensors: List[Tensor] = []
        self._device = backend.setup.device
        self._built: Dict[Tuple[Shape, ...], Callable[[], Any]] = {}
        self.refill(inputs)

    def _build(self) -> Function:
        return self._calls.inference(lambda *given: outputs_of(self._model, given), self._tensors)

    def _bound(self, function: Function) -> Callable[[], Any]:
        tensors = self._tensors
        return lambda: function(*tensors)

    def refill(self, inputs: Arrays) -> None:
        wide = "float64" if self._settings.dtype == "float64" else "float32"
        self._tensors[:] = [
            self._backend.place(array, wide if array.dtype.kind == "f" else array.dtype.name)
            for array in inputs.values()
        ]
        shapes = tuple(array.shape for array in inputs.values())
        if shapes not in self._built:
            self._built[shapes] = self._bound(self._build())
        self.run = self._built[shapes]

    def _fetch(self, result: Sequence[Tensor]) -> List[np.ndarray]:
        self._device, dtype = self._backend.placement(result[0])
        if self._settings.dtype == "float64" and dtype == "float32":
            raise Unsupported(f"Keras {keras.__version__} narrows float64 in this back end")
        arrays = map(self._backend.fetch, result)
        return [np.array(own, np.float32 if own.dtype == np.float16 else None) for own in arrays]

    def named_outputs(self, result: Any) -> Arrays:
        return dict(zip(output_names(self._model), self._fetch(result)))

    def facts(self) -> RunFacts:
        asked, layers = self._settings.dtype, layers_of(self._model)
        found = {
            layer.compute_dtype for layer in layers if layer.weights and not layers_of(layer)[1:]
        }
        dtype = (
            asked if found <= {"float32" if asked == "tf32" else asked} else min(found - {asked})
        )
        facts = RunFacts(
            f"Keras {keras.__version__}, {self._calls.route}{self._route}",
            self._calls.execution,
            dtype,
            self._backend.settings().threads,
            None if dtype in (*WIDE, "tf32") else 1.0,
            device=self._device,
        )
        return self._calls.read_back(facts)


class KerasTrainer(KerasRunner):
    """The timed step gives no gradients, so a second function does, and the update ties the two."""

    def __init__(
        self,
        backend: Backend,
        model: Any,
        settings: RunSettings,
        inputs: Arrays,
        restore: Callable[[], None],
    ) -> None:
        self._restore = restore
        super().__init__(backend, model, settings, inputs)

    def _build(self) -> Function:
        model = self._model
        if not model.trainable_variables:
            raise Unsupported("the model has no weights to train")
        has_loss = compile_if_needed(model)
        saved = getattr(
            model.optimizer, "inner_optimizer", model.optimizer
        )  # Less any loss scaling.
        self._optimiser = type(saved).from_config(saved.get_config())
        model.optimizer = None  # It may hold state that is as large as the model.
        self._optimiser.build(model.trainable_variables)
        # Each starts out with one value throughout.
        self._initial = [_watched([variable])[0] for variable in self._optimiser.variables]
        self._route = f", {'its own loss and ' if has_loss else ''}{type(saved).__name__}"
        self._build_loss()
        step = self._calls.step(self._loss, self._optimiser, self._tensors)
        self._checked: Optional[Function] = None if self._settings.traits.has_dropout else step
        self._differentiate: Optional[Function] = None
        return step

    def _build_loss(self) -> None:
        """A loss of several outputs makes variables in its first call, which must not be traced."""
        model, targets = self._model, self._tensors[len(self._model.inputs) :]
        if len(model.outputs) > 1:
            zeros = [
                keras.ops.zeros([size or target.shape[n] for n, size in enumerate(output.shape)])
                for output, target in zip(model.outputs, targets)
            ]
            model.compute_loss(
                None, *(keras.tree.pack_sequence_as(model.output, own) for own in (targets, zeros))
            )

    def _loss(self, *tensors: Tensor) -> Tensor:
        count = len(self._model.inputs)
        predicted = apply_model(self._model, tensors[:count], training=True)
        targets = keras.tree.pack_sequence_as(predicted, list(tensors[count:]))
        return self._model.compute_loss(None, targets, predicted)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """The first step again: from the file's weights, with no dropout."""
        calls, weights, timed = self._calls, self._model.trainable_variables, self.run
        calls.hand_back()
        self._restore()
        for variable, value in zip(self._optimiser.variables, self._initial):
            variable.assign(np.full(variable.shape, value, variable.dtype))
        before = _watched(weights)
        with _without_dropout(self._model, self._settings.traits.has_dropout):
            self._differentiate = self._differentiate or calls.gradients(self._loss, self._tensors)
            self._checked = self._checked or calls.step(self._loss, self._optimiser, self._tensors)
            self._gradients = [
                np.zeros(weight.shape, weight.dtype) if own is None else self._backend.fetch(own)
                for weight, own in zip(weights, self._differentiate(*self._tensors))
            ]
            self.run = self._bound(self._checked)
            try:
                yield
            finally:
                self.run = timed
        calls.hand_back()
        self.update, self._gradients = (
            Update(before, _watched(self._gradients), _watched(weights)),
            [],
        )

    def named_outputs(self, result: Any) -> Arrays:
        paths = [weight.path for weight in self._model.trainable_variables]
        names = [
            path if paths.count(path) == 1 else f"{path} ({n})" for n, path in enumerate(paths)
        ]
        gradients = {f"the gradient of {name}": own for name, own in zip(names, self._gradients)}
        return {"the loss": self._fetch(result)[0], **gradients}


def _watched(variables: Sequence[Any]) -> np.ndarray:
    arrays = (own if isinstance(own, np.ndarray) else own.numpy() for own in variables)
    return np.concatenate([np.ravel(array)[:WATCHED].astype(np.float64) for array in arrays])


def _as_in_inference(layer: Any) -> Callable[..., Any]:
    call = layer.call
    return lambda *given, **options: call(*given, **{**options, "training": False})


@contextlib.contextmanager
def _without_dropout(model: Any, has_dropout: bool) -> Iterator[None]:
    """Stops all random layers, those that augment images too."""
    layers = layers_of(model) if has_dropout else []
    changes: List[Tuple[Any, str, Any]] = [
        (layer, name, 0.0)
        for layer in layers
        for name in _RATES
        if isinstance(vars(layer).get(name), float)
    ]
    random = [layer for layer in layers if _RANDOM.search(type(layer).__name__)]
    changes += [(layer, "call", _as_in_inference(layer)) for layer in random]
    usual = [(layer, name, getattr(layer, name)) for layer, name, _ in changes]
    try:
        for change in changes:
            setattr(*change)
        yield
    finally:
        for change in usual:
            setattr(*change)
