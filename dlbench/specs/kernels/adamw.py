"""One step of AdamW on all of a model's tensors, which are given as those of `sgd` are.

`m` and `v` are the running means of the gradient and of its square.
"""

from typing import Dict, List, NamedTuple

import numpy as np

from dlbench.specs.kernel import Pick
from dlbench.specs.kernels import sgd
from dlbench.specs.network import Adam
from dlbench.specs.options import Shape
from dlbench.specs.tensors import Expected, Input, Values

# Every type holds them exactly. The decay keeps the weights bounded over many calls.
ADAM = Adam(beta1=0.875, beta2=0.9375, epsilon=2.0**-10, weight_decay=0.25)
LR, STEP = sgd.LR, 3  # Each call is that step, whose bias correction is far from 1.


class AdamW(NamedTuple):
    tensors: str
    clip: str = "off"

    @property
    def sizes(self) -> List[int]:
        return sgd.sizes_of(self.tensors)

    @property
    def clip_norm(self) -> float:
        return sgd.Sgd(self.tensors, clip=self.clip).clip_norm

    def check(self) -> None:
        sgd.require_few(self.tensors)

    def inputs(self) -> Dict[str, Input]:
        vector = Input(self.output_shape())
        m = vector._replace(state=True)
        return {"w": vector, "g": vector, "m": m, "v": m._replace(mean=1, spread=0.1)}

    def output_shape(self) -> Shape:
        return (sum(self.sizes),)

    def flops(self, backward: bool) -> int:
        return sum(self.sizes) * (13 + 3 * bool(self.clip_norm))

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        chosen = sgd.pick_elements(self.sizes, pick)
        w, g, m, v = (values[name].take(chosen) for name in "wgmv")
        g *= sgd.clipping(values["g"], self.clip_norm)
        m += (1 - ADAM.beta1) * (g - m)
        v += (1 - ADAM.beta2) * (g * g - v)
        change = m / (1 - ADAM.beta1**STEP) / (np.sqrt(v / (1 - ADAM.beta2**STEP)) + ADAM.epsilon)
        found = {"y": w - LR * (change + ADAM.weight_decay * w), "m": m, "v": v}
        terms = sum(self.sizes) if self.clip_norm else 2
        return {name: Expected(values, (chosen,), terms, 1.0) for name, values in found.items()}


KERNEL = sgd.KERNEL._replace(
    summary="the update of AdamW", spec=AdamW, options=[sgd.TENSORS, sgd.CLIP]
)
