"""Inputs and targets for a Keras model."""

from typing import Any, List, Optional

import keras
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._keras.calls import output_names
from dlbench.frameworks._keras.loading import layers_of
from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import ModuleJob
from dlbench.specs.options import Shape
from dlbench.worker.modules import samples

_PIXEL_MEAN, _PIXEL_DEVIATION = 120, 58


def _table_rows(tensor: Any) -> Optional[int]:
    """Counts the rows of the smallest table that looks this input up."""
    found = []
    for node in tensor._keras_history.operation._outbound_nodes:
        layer = node.operation
        if isinstance(layer, keras.Model):
            places = [n for n, own in enumerate(node.input_tensors) if own is tensor]
            found += [_table_rows(layer.inputs[place]) for place in places]
        elif isinstance(layer, keras.layers.Embedding):
            found.append(layer.input_dim)
    return min(filter(None, found), default=None)


def _shape(port: Any, job: ModuleJob, size: int) -> Shape:
    side = dict(job.assignments).get("image_size") if len(port.shape) > 3 else job.sequence_length
    return (size, *(int(side or 1) if own is None else own for own in port.shape[1:]))


def _values(port: Any, shape: Shape, takes_bytes: bool, random: np.random.Generator) -> np.ndarray:
    rows = _table_rows(port)
    if rows:
        return random.integers(min(1, rows - 1), rows, shape)  # 0 may be padding.
    if "mask" in port.name.lower():
        return np.ones(shape)
    if len(shape) == 4 and shape[3] in (1, 3) and port.dtype.startswith(("float", "uint8")):
        pixels = samples.images(random, (shape[0], shape[3], *shape[1:3])).transpose(0, 2, 3, 1)
        as_bytes = np.clip(_PIXEL_MEAN + _PIXEL_DEVIATION * pixels, 0, 255)
        return np.asarray(as_bytes if takes_bytes or port.dtype == "uint8" else pixels)
    if "float" not in port.dtype:
        raise Unsupported(f"dlbench cannot make up {port.name}; give an .npz file, with --inputs")
    return random.standard_normal(shape)


def inputs_for(model: Any, job: ModuleJob, size: int) -> samples.InputBatches:
    """Gives its inputs, and after them any targets that the user's arrays have."""
    ports = {port.name: port for port in model.inputs}
    if any(port.dtype == "string" for port in ports.values()):
        raise Unsupported("it takes strings; save the part of it that takes numbers")
    if job.arrays:
        with np.load(job.arrays) as archive:
            targets = [f"target{n}" for n in range(len(model.outputs)) if "target0" in archive]
        source = samples.own_arrays(job, size, dict.fromkeys([*ports, *targets]))
    else:
        scales = [own.scale for own in layers_of(model) if isinstance(own, keras.layers.Rescaling)]
        takes_bytes = any(np.max(scale) < 0.1 for scale in scales)

        def make_up(number: int) -> Arrays:
            random = samples.random_for(job, number)
            return {
                name: _values(port, _shape(port, job, size), takes_bytes, random)
                for name, port in ports.items()
            }

        source = samples.InputBatches(make_up, "random values")

    def typed(number: int) -> Arrays:
        return {
            name: np.asarray(array, ports[name].dtype if name in ports else None, "C")
            for name, array in source.draw(number).items()
            if job.training or name in ports
        }

    return source._replace(draw=typed)


def _loss_names(model: Any) -> List[str]:
    names, losses = output_names(model), model.loss
    if isinstance(losses, dict):
        losses = [losses.get(name) for name in names]
    listed = keras.tree.flatten(losses)
    found = [str(getattr(own, "__name__", getattr(own, "name", own))).lower() for own in listed]
    return found if len(found) == len(names) else found[:1] * len(names)


def _target(loss: str, shape: Shape, random: np.random.Generator) -> np.ndarray:
    if "sparse" in loss or loss == "scce":
        return random.integers(shape[-1], size=shape[:-1]).astype(np.int32)
    if "categorical" in loss or loss.startswith(("kl", "cce")):
        classes = random.integers(shape[-1], size=(*shape[:-1], 1))
        return np.asarray(classes == np.arange(shape[-1]), np.float32)
    values = random.random(shape, np.float32)
    return values.round() if "binary" in loss or "hinge" in loss or loss == "bce" else values


def with_targets(
    source: samples.InputBatches, model: Any, job: ModuleJob, shapes: List[Shape]
) -> samples.InputBatches:
    """Adds random targets of the kind that each loss takes, for outputs of those shapes."""
    losses = _loss_names(model)

    def draw(number: int) -> Arrays:
        inputs, random = source.draw(number), np.random.default_rng([job.seed, number, 1])
        for place, (loss, shape) in enumerate(zip(losses, shapes)):
            inputs.setdefault(f"target{place}", _target(loss, shape, random))
        return inputs

    return source._replace(draw=draw)
