"""Softmax along the last axis."""

from typing import Dict, NamedTuple

from dlbench.specs.functions import softmax
from dlbench.specs.kernel import Kernel, Pick, pick_leading, shape_option
from dlbench.specs.options import Shape
from dlbench.specs.tensors import Expected, Input, Values, volume

_SLACK = 2  # In 16 bits, the exponent's rounding is magnified.


class Softmax(NamedTuple):
    shape: Shape

    def inputs(self) -> Dict[str, Input]:
        return {"x": Input(self.shape)}

    def output_shape(self) -> Shape:
        return self.shape

    def flops(self, backward: bool) -> int:
        return volume(self.shape) * (5 + 4 * backward)

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        rows, width = pick_leading(self.shape, pick), self.shape[-1]
        y = softmax(values["x"].take(*rows))
        expected = {"y": Expected(y, rows, width, 1 / width, _SLACK)}
        if backward:
            dy = values["dy"].take(*rows)
            dx = y * (dy - (y * dy).sum(-1, keepdims=True))
            expected["dx"] = Expected(dx, rows, width, 1 / width, _SLACK)
        return expected


KERNEL = Kernel(
    summary="softmax along the last axis",
    spec=Softmax,
    options=[shape_option("12x512x512")],
    rate="bytes",
    on_gpu=[("shape", "32x2048x2048")],
)
