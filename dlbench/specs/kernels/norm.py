"""Layer normalisation and RMS normalisation, along the last axis. The second has no beta."""

from typing import Dict, NamedTuple, Tuple

import numpy as np

from dlbench.specs.kernel import Kernel, Pick, pick_leading, shape_option
from dlbench.specs.options import Shape, one_of
from dlbench.specs.tensors import Expected, Input, Values, volume

EPSILON = 1e-5
_SLACK = 4  # As for BatchNorm: the sums have a non-zero mean.
_BLOCK = 2**20  # Elements at a time.


class Norm(NamedTuple):
    shape: Shape
    function: str = "layer"

    @property
    def centres(self) -> bool:
        return self.function == "layer"

    @property
    def folded(self) -> Shape:
        return volume(self.shape[:-1]), self.shape[-1]

    def inputs(self) -> Dict[str, Input]:
        features = self.shape[-1:]
        inputs = {"x": Input(self.shape, mean=0.5), "gamma": Input(features, mean=1, spread=0.25)}
        return {**inputs, "beta": Input(features)} if self.centres else inputs

    def output_shape(self) -> Shape:
        return self.shape

    def flops(self, backward: bool) -> int:
        forward, gradients = (7, 11) if self.centres else (4, 8)
        return volume(self.shape) * (forward + backward * gradients)

    def _normalised(self, x: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        centred = x - x.mean(-1, keepdims=True) if self.centres else x
        inverse = 1 / np.sqrt(np.square(centred).mean(-1, keepdims=True) + EPSILON)
        return centred * inverse, inverse

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        rows, (count, width) = pick_leading(self.shape, pick), self.folded
        normal, inverse = self._normalised(values["x"].take(*rows))
        gamma, beta = values["gamma"].take(), values["beta"].take() if self.centres else 0
        # A row of a few nearly equal values magnifies every rounding error.
        scale = max(1.0, float(inverse.max()) / 2) ** 2
        expected = {"y": Expected(gamma * normal + beta, rows, width, scale, _SLACK)}
        if not backward:
            return expected
        scaled = gamma * values["dy"].take(*rows)
        dx = scaled - normal * (scaled * normal).mean(-1, keepdims=True)
        dx -= scaled.mean(-1, keepdims=True) * self.centres
        expected["dx"] = Expected(dx * inverse, rows, width, scale, _SLACK)
        sums = np.zeros((2, width))
        for block in np.array_split(np.arange(count), min(count, 1 + count * width // _BLOCK)):
            x, dy = (values[name]._replace(shape=self.folded).take(block) for name in ("x", "dy"))
            sums += [(dy * self._normalised(x)[0]).sum(0), dy.sum(0)]
        for name, total in zip(list(self.inputs())[1:], sums):
            size = scale * count**0.5
            expected["d" + name] = Expected(total, (), count, size, _SLACK, narrow_sums=True)
        return expected


KERNEL = Kernel(
    summary="layer and RMS normalisation",
    spec=Norm,
    options=[shape_option("2048x768"), one_of("function", "layer|rms", "which", "layer,rms")],
    rate="bytes",
    passes=("forward", "backward", "weights"),
    on_gpu=[("shape", "32768x4096")],
)
