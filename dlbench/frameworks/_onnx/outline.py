"""An ONNX file's inputs, operators and weights, without the weights' values."""

import importlib
import os
from typing import Any, Dict, List, NamedTuple, Sequence, Tuple, Union

from dlbench.errors import InputError, Unavailable
from dlbench.specs.options import Shape

_RANDOM = ("Random", "Multinomial", "Bernoulli")


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str  # Empty unless it is a tensor of real numbers or booleans.
    shape: Tuple[Union[int, str], ...]  # A free dimension has its name, which may be empty.
    has_rank: bool = True


class Node(NamedTuple):
    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    numbers: Dict[str, int]  # Its attributes that are whole numbers.


class Constant(NamedTuple):
    dtype: str
    shape: Shape


class GraphOutline(NamedTuple):
    inputs: List[Port]
    outputs: List[Port]
    nodes: List[Node]  # With those in the bodies of loops and branches.
    constants: Dict[str, Constant]
    files: List[str]  # That hold its weights, from its own folder.
    values: Sequence[Port] = ()  # Those between nodes, as far as the file describes them.

    def has(self, *operators: str) -> bool:
        return any(node.operator in operators for node in self.nodes)

    @property
    def is_random(self) -> bool:
        return any(node.operator.startswith(_RANDOM) for node in self.nodes)


def import_onnx() -> Any:
    try:
        return importlib.import_module("onnx")
    except ImportError:
        raise Unavailable("onnx is not installed; run `pip install onnx`") from None


def read_outline(path: str) -> GraphOutline:
    """Reads a file's outline. Raises InputError if it or its weights are missing or cut short."""
    onnx = import_onnx()
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
        outline = GraphOutline([], list(map(_port, graph.output)), [], {}, [])
        if not outline.outputs:
            raise ValueError("it has no outputs")
        _gather(graph, outline, os.path.dirname(path))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except (ValueError, DecodeError) as error:
        raise InputError(
            f"{path} is damaged or is no ONNX file ({error}); export it again"
        ) from None
    inputs = [_port(value) for value in graph.input if value.name not in outline.constants]
    return outline._replace(inputs=inputs, values=list(map(_port, graph.value_info)))


def _dtype(number: int) -> str:
    try:
        name = str(import_onnx().helper.tensor_dtype_to_np_dtype(number))
    except KeyError:
        return ""
    return name if name == "bool" or name.endswith(("int8", "16", "32", "t64")) else ""


def _port(value: Any) -> Port:
    tensor = value.type.tensor_type
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param * any(map(str.isalnum, size.dim_param))  # `?` is no name.
        for size in tensor.shape.dim
    )
    return Port(value.name, _dtype(tensor.elem_type), shape, tensor.HasField("shape"))


def _gather(graph: Any, outline: GraphOutline, folder: str) -> None:
    for tensor in graph.initializer:
        outline.constants[tensor.name] = _constant(tensor, outline, folder)
    for node in graph.node:
        numbers = {entry.name: entry.i for entry in node.attribute if entry.HasField("i")}
        outline.nodes.append(Node(node.op_type, node.name, [*node.input], [*node.output], numbers))
        for attribute in node.attribute:
            _gather(attribute.g, outline, folder)
            if node.op_type == "Constant":
                outline.constants[node.output[0]] = _constant(attribute.t, outline, folder)


def _constant(tensor: Any, outline: GraphOutline, folder: str) -> Constant:
    external = {entry.key: entry.value for entry in tensor.external_data}
    if "location" in external:
        end = int(external.get("offset", 0)) + int(external.get("length", 0))
        if os.path.getsize(os.path.join(folder, external["location"])) < end:
            raise ValueError(f"{external['location']} is cut short")
        if external["location"] not in outline.files:
            outline.files.append(external["location"])
    return Constant(_dtype(tensor.data_type), tuple(tensor.dims))
