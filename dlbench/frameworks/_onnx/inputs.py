"""Fits a case's inputs to those that a file declares."""

import os
import re
from typing import Dict, Optional

import numpy as np

from dlbench.errors import InputError, Unsupported
from dlbench.frameworks._onnx.outline import GraphOutline, Port
from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import ModuleJob, Varying
from dlbench.specs.options import Shape, spell


def option_for(port: Port, axis: int) -> Optional[str]:
    """The option that sets a free dimension, if its name or its place tells."""
    name = str(port.shape[axis]).lower()
    if "past" in name:
        return None
    if re.search("seq|len|token|time", name):
        return "sequence_length"
    if "batch" in name or axis == 0:
        return "batch_size"
    return "sequence_length" if axis == 1 and port.dtype.startswith("int") else None


def dimension_name(port: Port, axis: int) -> str:
    """Names a free dimension as `--param` takes it."""
    return re.sub(r"\W+", "_", str(port.shape[axis]) or f"{port.name}_{axis}").strip("_")


def param_name(port: Port) -> str:
    """Names an input as `--param` takes it."""
    return re.sub(r"\W+", "_", port.name).strip("_")


def find_beside(path: str, name: str) -> Optional[str]:
    """Exports keep their tokenizer or preprocessor beside the file, or one folder up."""
    folder = os.path.dirname(path)
    paths = [os.path.join(place, name) for place in (folder, os.path.dirname(folder))]
    return next(filter(os.path.isfile, paths), None)


def find_tokenizer(path: str) -> Optional[str]:
    return find_beside(path, "tokenizer.json")


def shape_for(port: Port, job: ModuleJob) -> Shape:
    """Fills in a port's shape. Raises KeyError with a free dimension that the job leaves unset."""
    given = dict(job.assignments)

    def size(axis: int) -> int:
        name, option = dimension_name(port, axis), option_for(port, axis)
        return int(given[name] if name in given or not option else getattr(job, option))

    return tuple(
        declared if isinstance(declared, int) else size(n) for n, declared in enumerate(port.shape)
    )


def fit_inputs(outline: GraphOutline, inputs: Arrays) -> Arrays:
    """Casts the inputs to the file's types, and drops any that its export left out as unused."""
    for port in (*outline.inputs, *outline.outputs):
        if port.dtype in ("", "bfloat16"):
            raise Unsupported(f"the model's {port.name} is no tensor of a type that NumPy has")
    fitted = {}
    for name, dtype, shape, _ in outline.inputs:
        if name not in inputs:
            raise InputError(f"the model's input {name} is not among {', '.join(inputs)}")
        given = inputs[name].shape
        fits = all(isinstance(size, str) or size == actual for size, actual in zip(shape, given))
        if shape and not (fits and len(shape) == len(given)):
            declared = "x".join(str(size) if size != "" else "?" for size in shape)
            raise InputError(f"the model's input {name} is {declared}, and not {spell(given)}")
        fitted[name] = np.asarray(inputs[name], dtype, "C")
    return fitted


def free_dimensions(
    outline: GraphOutline, inputs: Arrays, varying: Optional[Varying] = None
) -> Dict[str, int]:
    """Gives the size that `inputs` give each named dimension, unless they disagree or it varies."""
    sizes = {
        (name, -1 if axis in (varying or {}).get(port.name, ()) else size)
        for port in outline.inputs
        for axis, (name, size) in enumerate(zip(port.shape, inputs[port.name].shape))
        if isinstance(name, str) and name
    }
    names = [name for name, _ in sizes]
    return {name: size for name, size in sorted(sizes) if names.count(name) == 1 and size >= 0}
