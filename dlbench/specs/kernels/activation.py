"""A function of each element."""

from typing import Dict, NamedTuple

from dlbench.specs.functions import activate
from dlbench.specs.kernel import Kernel, Pick, pick_rows, shape_option
from dlbench.specs.options import Shape, one_of
from dlbench.specs.tensors import Expected, Input, Values, volume

SELF_GATED = ("gelu", "gelu-tanh", "silu")  # Each is x times a gate that depends on x.


class Activation(NamedTuple):
    shape: Shape
    function: str = "relu"

    @property
    def variant(self) -> str:
        return "activation" if self.function not in SELF_GATED else "self_gated_activation"

    def inputs(self) -> Dict[str, Input]:
        return {"x": Input(self.shape)}

    def output_shape(self) -> Shape:
        return self.shape

    def flops(self, backward: bool) -> int:
        return volume(self.shape) * (1 + backward)

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        rows = pick_rows(self.shape, pick)
        y, slope = activate(self.function, values["x"].take(rows))
        slack = 2 if self.function in SELF_GATED else 1  # Its steps may each round to 16 bits.
        expected = {"y": Expected(y, (rows,), 1, 0.5, slack)}
        if backward:
            expected["dx"] = Expected(slope * values["dy"].take(rows), (rows,), 1, 0.5, slack)
        return expected


KERNEL = Kernel(
    summary="an activation function",
    spec=Activation,
    options=[
        shape_option("32x64x56x56"),
        one_of(
            "function", "relu|sigmoid|tanh|gelu|gelu-tanh|silu", "gelu is the exact one, by erf"
        ),
    ],
    rate="bytes",
    on_gpu=[("shape", "256x64x56x56")],
)
