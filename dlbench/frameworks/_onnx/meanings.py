"""What each input of an ONNX file stands for, as far as its name and its uses tell.

A whole number or a switch can set how much work a call does, so none is ever made up.
"""

import ast
import re
from typing import Iterator, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from dlbench.frameworks._onnx.outline import GraphOutline, Node, Port

_SAME_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
# For each operator, the position of its first input that sets a size or a branch.
_SETS_WORK = {
    **dict.fromkeys(("If", "Loop", "Range", "ConstantOfShape", "NonZero"), 0),
    **dict.fromkeys(("Slice", "Reshape", "Expand", "Tile", "TopK", "Pad", "Resize", "Upsample"), 1),
    **dict.fromkeys(("Compress", "Split"), 1),
    "NonMaxSuppression": 2,
}
_MOST_SETTINGS = 8  # A longer vector of floats is data.
_SWITCHES = {"true": True, "on": True, "false": False, "off": False}


class Meaning(NamedTuple):
    kind: str  # `data`, `factor`, `ones`, `zeros`, `positions`, `indices` or `length`.
    rows: int = 0  # Of the table that indices choose from.
    counted: Tuple[str, int] = ("", 0)  # The input and the axis that a length is of.


def _uses(
    outline: GraphOutline, name: str, through: Optional[Sequence[str]]
) -> Iterator[Tuple[Node, int]]:
    """Yields each node that takes the value, or what the operators `through` make of it."""
    values: Set[str] = {name}
    for node in outline.nodes:
        places = [place for place, given in enumerate(node.inputs) if given in values]
        yield from ((node, place) for place in places)
        if through is None:
            passes = bool(places) and node.operator not in ("Shape", "Size")
        else:
            passes = 0 in places and node.operator in through
        if passes:
            values.update(node.outputs)


def _sets_work(outline: GraphOutline, name: str) -> bool:
    uses = _uses(outline, name, None)
    return any(place >= _SETS_WORK.get(node.operator, place + 1) for node, place in uses)


def _table_rows(outline: GraphOutline, name: str) -> int:
    constants = dict(outline.constants)
    for node in outline.nodes:
        if node.operator in ("DequantizeLinear", "Cast") and node.inputs[0] in constants:
            constants[node.outputs[0]] = constants[node.inputs[0]]
    tables = [
        node.inputs[0 if node.operator.startswith("Gather") else place + 2]
        for node, place in _uses(outline, name, _SAME_VALUES)
        if (node.operator.startswith("Gather") and place == 1)
        or (node.operator == "EmbedLayerNormalization" and place == 0)
    ]
    shapes = [constants[table].shape for table in tables if table in constants]
    return min((shape[0] for shape in shapes if len(shape) > 1), default=0)


def _counted_axis(outline: GraphOutline, port: Port) -> Optional[Tuple[str, int]]:
    """Finds the one free axis, other than the batch, that a vector of lengths can be of."""
    name = port.name.lower()
    if len(port.shape) != 1 or "len" not in name or re.search("max|min|past|cache|out", name):
        return None
    stem = re.sub(r"_?len(gth)?s?$", "", name)
    others = [other for other in outline.inputs if len(other.shape) > 1]
    named = [other for other in others if stem and other.name.lower().startswith(stem)]
    axes = {
        size or (other.name, axis): (other.name, axis)
        for other in named or others
        for axis, size in enumerate(other.shape)
        if axis and isinstance(size, str) and size != port.shape[0]
    }
    return next(iter(axes.values())) if len(axes) == 1 else None


def meaning_of(outline: GraphOutline, port: Port) -> Optional[Meaning]:
    """Gives None for an input that only the user can give."""
    name, shape = port.name.lower(), port.shape
    is_small = len(shape) < 2 and all(isinstance(n, int) and n <= _MOST_SETTINGS for n in shape)
    if not any(_uses(outline, port.name, ())):
        return Meaning("zeros")
    if "mask" in name and not is_small:
        return Meaning("ones")
    counted = _counted_axis(outline, port)
    if port.dtype.startswith("float"):
        if "len" in name and len(shape) < 2:
            return None  # It may count frames, or be a share of them.
        if is_small:
            return None if _sets_work(outline, port.name) else Meaning("factor")
        return Meaning("data")
    if counted and port.dtype != "bool":
        return Meaning("length", counted=counted)
    if "position" in name and len(shape) > 1:
        return Meaning("positions")
    if "token_type" in name or "segment" in name:
        return Meaning("zeros")
    rows = _table_rows(outline, port.name) or (256 if port.dtype == "uint8" and shape[2:] else 0)
    return Meaning("indices", rows) if rows else None


def parse_value(port: Port, text: str) -> np.ndarray:
    """Reads the value that `--param` gives an input. Raises ValueError."""
    value = ast.literal_eval(text)
    given = np.array(_SWITCHES.get(value.lower(), value) if isinstance(value, str) else value)
    if given.dtype.kind not in "biuf":
        raise ValueError(f"{port.name} takes a number, true or false, or a list such as [1,2]")
    cast = given.astype(port.dtype)
    if not port.dtype.startswith("float") and (cast != given).any():
        raise ValueError(f"{port.name} is of type {port.dtype}, and cannot hold {text}")
    sizes = zip(reversed(given.shape), reversed(port.shape))
    fits = all(isinstance(size, str) or count == size for count, size in sizes)
    if port.has_rank and not (fits and given.ndim <= len(port.shape)):
        raise ValueError(f"{port.name} has the shape {list(port.shape)}, and {text} does not")
    return cast
