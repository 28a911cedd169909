"""An ONNX file's inputs, operators and weights, read without loading the weights' values.

The fields' numbers are those of onnx.proto.
"""

import mmap
import os
from typing import Dict, List, NamedTuple, Sequence, Tuple, Union

from dlbench.errors import InputError
from dlbench.frameworks._onnx.protobuf import Message
from dlbench.specs.options import Shape

DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str  # Empty unless it is a tensor of one of DTYPES.
    shape: Tuple[Union[int, str], ...]  # A free dimension has its name, which may be empty.


class Node(NamedTuple):
    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]


class Constant(NamedTuple):
    dtype: str
    shape: Shape


class Outline(NamedTuple):
    inputs: List[Port]
    outputs: List[Port]
    nodes: List[Node]  # With those in the bodies of loops and branches.
    constants: Dict[str, Constant]
    values: Sequence[Port] = ()  # Those between nodes, as far as the file describes them.

    def has(self, *operators: str) -> bool:
        return any(node.operator in operators for node in self.nodes)


def read_outline(path: str) -> Outline:
    """Raises InputError if the file, or one that holds its weights, is missing or cut short."""
    try:
        with open(path, "rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        graph = Message(data).message(7)
        outline = Outline([], [_port(value) for value in graph.messages(12)], [], {})
        if not outline.outputs:
            raise ValueError("it has no outputs")
        _gather(graph, outline, os.path.dirname(path))
        ports = [_port(value) for value in graph.messages(11)]
        outline = outline._replace(values=[_port(value) for value in graph.messages(13)])
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(
            f"{path} is damaged or is no ONNX file ({error}); export it again"
        ) from None
    return outline._replace(inputs=[port for port in ports if port.name not in outline.constants])


def _port(value: Message) -> Port:
    tensor = value.message(2).message(1)
    dimensions = tensor.message(2).messages(1)
    shape = tuple(
        own.integer(1) if own.integers(1) and own.integer(1) >= 0 else own.text(2)
        for own in dimensions
    )
    return Port(value.text(1), DTYPES.get(tensor.integer(1), ""), shape)


def _gather(graph: Message, outline: Outline, folder: str) -> None:
    for tensor in graph.messages(5):
        outline.constants[tensor.text(8)] = _constant(tensor, folder)
    for message in graph.messages(1):
        node = Node(message.text(4), message.text(3), message.texts(1), message.texts(2))
        outline.nodes.append(node)
        for attribute in message.messages(5):
            for body in attribute.messages(6):
                _gather(body, outline, folder)
            if node.operator == "Constant":
                outline.constants[node.outputs[0]] = _constant(attribute.message(5), folder)


def _constant(tensor: Message, folder: str) -> Constant:
    external = {entry.text(1): entry.text(2) for entry in tensor.messages(13)}
    if "location" in external:
        end = int(external.get("offset", 0)) + int(external.get("length", 0))
        if os.path.getsize(os.path.join(folder, external["location"])) < end:
            raise ValueError(f"{external['location']} is cut short")
    return Constant(DTYPES.get(tensor.integer(2), ""), tuple(tensor.integers(1)))
