"""Which of a graph's products ONNX Runtime computes in which type."""

from typing import List

from dlbench.frameworks._onnx.outline import GraphOutline
from dlbench.frameworks._onnx.precision import Product
from dlbench.specs.tensors import volume

# For each operator, the positions of the inputs that may be weights.
_WEIGHTS = {
    **dict.fromkeys(("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulInteger"), (0, 1)),
    **dict.fromkeys(("Conv", "FusedConv", "ConvTranspose", "ConvInteger"), (1,)),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), (1,)),
    **dict.fromkeys(("Attention", "QAttention"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"), (1, 2)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (0, 3)),
}
_INT8_LEVEL = 4  # Below it, MatMulNBits unpacks its weights to floats.


def products_of(outline: GraphOutline) -> List[Product]:
    """An operator whose weights are first dequantised multiplies in float32."""
    constants = dict(outline.constants)
    products = []
    for node in outline.nodes:
        if node.operator == "DequantizeLinear" and node.inputs[0] in constants:
            constants[node.outputs[0]] = constants[node.inputs[0]]._replace(dtype="float32")
        if node.operator == "MatMulNBits":
            dtype = "int8" if node.numbers.get("accuracy_level") == _INT8_LEVEL else "float32"
            products.append(Product(node.operator, dtype, node.numbers["K"] * node.numbers["N"]))
        names = [node.inputs[position] for position in _WEIGHTS.get(node.operator, ())]
        weights = [constants[name] for name in names if name in constants]
        if weights:
            dtype = weights[0].dtype.replace("uint8", "int8")
            products.append(Product(node.operator, dtype, sum(volume(w.shape) for w in weights)))
    return products
