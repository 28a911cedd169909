"""A .keras file as a source, in whichever back end the worker was started for."""

import os
from typing import Any, Dict, List, Optional, Sequence

import keras
import numpy as np

from dlbench.checking.quality import TOP1, QualityMeasure
from dlbench.checking.reference import NamedOutput
from dlbench.errors import Unsupported
from dlbench.frameworks._keras.calls import activation_of, apply_model, output_layers, outputs_of
from dlbench.frameworks._keras.loading import layers_of, load_model
from dlbench.frameworks._keras.runner import KerasRunner, KerasTrainer, compile_if_needed
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import NativeRunner, RunSettings
from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.keras_inputs import inputs_for, with_targets
from dlbench.worker.modules.loader import WEIGHT_NUDGE, Exportable, ModelLoader, Room, Survey

_NORMALISING_SAMPLES = 8
_NORMALISED = "It is untrained, so its BatchNorm statistics were taken from such inputs."


class KerasLoader(ModelLoader):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        self._state_path = os.path.join(folder, "weights.npz")  # If they are to be put back.
        if keras.backend.backend() == "jax":
            import jax

            jax.config.update("jax_enable_x64", False)  # As Keras's users have it.

    def _load(self, dtype: str = "float32") -> Any:
        if dtype == "int8" or (dtype == "float16" and self.job.training):
            advice = "try onnxruntime:int8" if dtype == "int8" else "train in bfloat16"
            raise Unsupported(f"dlbench does not run this in {dtype} in Keras; {advice}")
        is_mixed = self.job.training and dtype == "bfloat16"
        policy = "mixed_bfloat16" if is_mixed else "float32" if dtype == "tf32" else dtype
        return load_model(self.job.path, policy, self.job.training, self.folder)

    def _restore(self, model: Any, nudged: bool = False) -> Any:
        if os.path.exists(self._state_path):
            random = np.random.default_rng(0)
            with np.load(self._state_path) as archive:
                for place, weight in enumerate(model.weights):
                    values = archive[f"arr_{place}"]
                    if nudged and weight.trainable:
                        values = values * (1 + WEIGHT_NUDGE * random.standard_normal(values.shape))
                    weight.assign(values)
        return model

    def _normalise(self, model: Any) -> bool:
        """With the statistics that they start with, a deep network's output ignores its input."""
        kind = keras.layers.BatchNormalization
        layers = [layer for layer in layers_of(model) if isinstance(layer, kind)]
        if not layers or any((layer.moving_variance.numpy() != 1).any() for layer in layers):
            return False
        for layer in layers:
            layer.momentum = 0.0
        size = model.inputs[0].shape[0] or _NORMALISING_SAMPLES
        inputs = inputs_for(model, self.job, size).draw(1)
        apply_model(model, list(map(keras.ops.convert_to_tensor, inputs.values())), training=True)
        return True

    def survey(self, room: Room) -> Survey:
        job, model = self.job, self._load()
        data = inputs_for(model, job, job.batch_size or 1)
        is_normalised = not (job.training or job.is_saved) and self._normalise(model)
        if job.training or is_normalised:
            np.savez(self._state_path, *model.get_weights())
        if job.training:
            compile_if_needed(model)
            given = list(data.draw(0).values())[: len(model.inputs)]
            outputs = outputs_of(model, list(map(keras.ops.convert_to_tensor, given)))
            data = with_targets(data, model, job, [tuple(output.shape) for output in outputs])
        self._classifies = all(activation_of(own) == "softmax" for own in output_layers(model))
        weights, change = model.count_params(), _NORMALISED if is_normalised else ""
        widest = room.widest(weights, job.training)
        return Survey(f"Keras's {model.name}", weights, data, widest, change=change)

    def quality_measure(self, outputs: Sequence[NamedOutput]) -> Optional[QualityMeasure]:
        if self._classifies and all(len(output.shape) <= 3 for output in outputs):
            return QualityMeasure(TOP1, list(range(len(outputs))))
        return super().quality_measure(outputs)

    def runner(
        self, backend: Backend, settings: RunSettings, inputs: Arrays, nudged: bool = False
    ) -> NativeRunner:
        model = self._load(settings.dtype)
        if self.job.training:
            return KerasTrainer(
                backend, model, settings, inputs, lambda: self._restore(model, nudged)
            )
        return KerasRunner(backend, self._restore(model), settings, inputs)

    def length_axes(self, inputs: Arrays) -> Dict[str, Dict[int, str]]:
        length = self.job.sequence_length
        return {name: {1: "length"} for name, own in inputs.items() if own.shape[1:2] == (length,)}

    def exportables(self, inputs: Arrays, opset: Optional[int]) -> List[Exportable]:
        from dlbench.worker.modules.keras_export import exportable

        return [exportable(self._restore(self._load()), inputs, opset)]


LOADER = KerasLoader
