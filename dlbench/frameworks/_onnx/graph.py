"""Builds an ONNX graph, and writes it as a file."""

import contextlib
import os
import tempfile
from typing import IO, Any, Dict, Iterator, List, Optional, Sequence, Union

import numpy as np

from dlbench.frameworks._onnx.outline import import_onnx

_IR_VERSION, _OPSET = 8, 17
_MOST_INLINE_BYTES = 1024  # Larger weights go to a second file, since a message ends at 2 GiB.
_PAGE_BYTES = 4096
_WEIGHTS_FILE = "model.onnx.data"
Attribute = Union[int, float, Sequence[int]]


class Value(str):
    """A tensor's name in a graph."""

    graph: "Graph"

    def apply(self, operator: str, *others: str, **attributes: Attribute) -> "Value":
        """The first output of an operator whose first input this is."""
        return self.graph.apply(operator, [self, *others], attributes)

    def reshape(self, *shape: int) -> "Value":
        return self.apply("Reshape", self.graph.integers(*shape))


class Graph:
    def __init__(self) -> None:
        self.inputs: Dict[str, np.ndarray] = {}  # With values of their shapes and types.
        self.constants: Dict[str, np.ndarray] = {}
        self._nodes: List[Any] = []

    def _value(self, name: str) -> Value:
        value = Value(name)
        value.graph = self
        return value

    def input(self, name: str, array: np.ndarray) -> Value:
        self.inputs[name] = array
        return self._value(name)

    def constant(self, array: np.ndarray, name: Optional[str] = None) -> Value:
        name = name or f"constant{len(self.constants)}"
        self.constants[name] = array
        return self._value(name)

    def integers(self, *values: int) -> Value:
        return self.constant(np.array(values, np.int64))

    def freeze(self, value: Value) -> Value:
        """Turns an input into a constant, which a runtime may fold, and store as it likes."""
        return self.constant(self.inputs.pop(value), value)

    def apply(
        self, operator: str, inputs: Sequence[str], attributes: Dict[str, Attribute]
    ) -> Value:
        name = f"{operator}{len(self._nodes)}"
        helper = import_onnx().helper
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return self._value(name)

    @contextlib.contextmanager
    def saved(self, output: str, dtype: str) -> Iterator[str]:
        """The path of a temporary file, whose one output has this type."""
        helper = import_onnx().helper
        with tempfile.TemporaryDirectory(prefix="dlbench-") as folder:
            with open(os.path.join(folder, _WEIGHTS_FILE), "wb") as weights:
                constants = [_tensor(*item, weights) for item in self.constants.items()]
            inputs = [_port(key, array.dtype, array.shape) for key, array in self.inputs.items()]
            outputs = [_port(output, np.dtype(dtype), None)]
            graph = helper.make_graph(self._nodes, "dlbench", inputs, outputs, constants)
            opsets, path = [helper.make_opsetid("", _OPSET)], os.path.join(folder, "model.onnx")
            model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)
            import_onnx().save(model, path)
            yield path


def _port(name: str, dtype: "np.dtype[Any]", shape: Optional[Sequence[int]]) -> Any:
    helper = import_onnx().helper
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _tensor(name: str, array: np.ndarray, weights: IO[bytes]) -> Any:
    """Writes a large tensor straight into the file of weights, so that it is never copied."""
    onnx = import_onnx()
    if array.nbytes <= _MOST_INLINE_BYTES:
        return onnx.numpy_helper.from_array(array, name)
    offset = weights.seek(-weights.tell() % _PAGE_BYTES, os.SEEK_CUR)
    weights.write(np.ascontiguousarray(array).data)
    place = {"location": _WEIGHTS_FILE, "offset": offset, "length": array.nbytes}
    return onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location="EXTERNAL",
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )
