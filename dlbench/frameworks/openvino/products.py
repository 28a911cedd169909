"""Which of a compiled model's products OpenVINO computes in which type, and by which kernel."""

from collections import Counter
from typing import Any, List

from dlbench.frameworks._onnx.precision import Product
from dlbench.specs.tensors import volume

DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "i8": "int8", "u8": "int8"}
_PRODUCTS = ("FullyConnected", "MatMul", "Convolution", "Deconvolution", "RNNSeq", "RNNCell")


def described(node: Any, key: str) -> str:
    return str(node.get_rt_info()[key].astype(str))


def _weights(node: Any) -> int:
    """The constant operands' size. Biases and scales, which have one long axis, are left out."""
    shapes = [list(value.shape) for value in node.input_values() if _is_constant(value.get_node())]
    return sum(volume(shape) for shape in shapes if volume(shape) > max(shape, default=1)) or max(
        map(volume, shapes), default=0
    )


def _is_constant(node: Any) -> bool:
    sources = [value.get_node() for value in node.input_values()]
    if described(node, "layerType") in ("Reorder", "Convert", "Reshape", "Transpose"):
        return _is_constant(sources[0])
    return described(node, "layerType") == "Const"


def products_of(graph: Any, compressed: bool = False) -> List[Product]:
    """Lists a graph's products. With `compressed` weights, a product has their type."""
    products = []
    for node in graph.get_ops():
        operator, precision = described(node, "layerType"), described(node, "runtimePrecision")
        if compressed and operator == _PRODUCTS[0]:
            precision = node.get_input_element_type(1).get_type_name()
        if operator in _PRODUCTS:
            products.append(Product(operator, DTYPES.get(precision, precision), _weights(node)))
    return products


def on_reference_kernels(graph: Any) -> List[str]:
    """The operators for which it has only plain C++, where it would usually have a fast kernel."""
    found = []
    for node in graph.get_ops():
        operator = described(node, "layerType")
        if operator == "Reference":
            found.append(described(node, "originalLayersNames"))
        elif operator in _PRODUCTS[:4] and described(node, "primitiveType").startswith("ref"):
            found.append(operator)
    return [f"{count} {name} on a reference kernel" for name, count in Counter(found).items()]
