"""A .keras file."""

import json
import os
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.workloads.module.sources.source import (
    USUAL_LENGTH,
    ModelSource,
    Sizes,
    digest_of,
    opened_archive,
)
from dlbench.workloads.python_files import stem_of

_USUAL_IMAGE_SIZE, _MOST_IMAGE_SIZE = 224, 1 << 14
_MOST_CONFIG_BYTES = 1 << 28


class KerasFile(ModelSource):
    form = package = "keras"
    frameworks = ("tensorflow", "torch", "jax")

    def __init__(self, path: Path) -> None:
        with opened_archive(path, "Keras 3") as archive, archive.open("config.json") as file:
            config = json.loads(file.read(_MOST_CONFIG_BYTES))
            layers = config["config"].get("layers", ())
            inputs = [layer["config"] for layer in layers if layer["class_name"] == "InputLayer"]
            self._shapes = [list(port["batch_shape"]) for port in inputs]
        if not self._shapes:
            advice = "save a Functional or Sequential model that begins with keras.Input"
            raise InputError(f"{path}: it does not state its inputs; {advice}")
        self.name, self.path, self.digest = stem_of(path), os.path.abspath(path), digest_of([path])

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_arrays(own_inputs, "a Keras file")
        fixed = next((shape[0] for shape in self._shapes if shape[0]), None)
        if fixed and given.get("batch_size", fixed) != fixed:
            raise OptionError("batch_size", f"it is fixed at {fixed} in {self.name}")
        usual: Sizes = {"batch_size": fixed or 1}
        for shape in (shape for shape in self._shapes if None in shape[1:] and not own_inputs):
            is_image = len(shape) > 3
            usual |= (
                {"image_size": _USUAL_IMAGE_SIZE} if is_image else {"sequence_length": USUAL_LENGTH}
            )
        self._require_known(given, usual.keys() & {"image_size"}, "free size")
        if "sequence_length" in given.keys() - usual.keys():
            raise OptionError("sequence_length", f"the inputs of {self.name} have their own")
        side = given.get("image_size", 1)
        if not (isinstance(side, int) and 0 < side <= _MOST_IMAGE_SIZE):
            raise OptionError("param", f"image_size must be from 1 to {_MOST_IMAGE_SIZE:,}")
        return {**usual, **given}
