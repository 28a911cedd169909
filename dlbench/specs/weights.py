"""A network's seeded weights, and the elements of them that are checked.

Workers draw them for themselves. RandomState gives the same stream in every version of NumPy.
"""

from typing import Dict, NamedTuple, Sequence, Set, Tuple

import numpy as np

from dlbench.specs.network import Layer, Network, walk
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume

_MOST_CHECKED = 1 << 14
# Weights that feed a BatchNorm shrink by this, which brings their variance near its epsilon.
_SHRINK = 2.0**-7


class WeightDraw(NamedTuple):
    """Names the weights that training starts from, or ones that leave mistakes no cover.

    In the `telling` ones no bias is 0, no scale is 1, and BatchNorm's epsilon matters.
    """

    seed: int
    telling: bool = False
    boost: float = 1.0  # Multiplies the last weights, to bring gradients past the clipping limit.


def _normalised(layers: Sequence[Layer]) -> Set[str]:
    """The names of the layers that feed a BatchNorm, and of those BatchNorms."""
    names: Set[str] = set()
    for layer, following in zip(layers, layers[1:]):
        if following.kind == "batchnorm" and layer.kind in ("dense", "conv"):
            names |= {layer.name, following.name}
    for layer in layers:
        names |= _normalised(layer.body) | _normalised(layer.shortcut)
    return names


def _range(layer: Layer, role: str, telling: bool, shrink: float) -> Tuple[float, float]:
    """The middle and the half-width of a tensor's values."""
    if not telling:
        fixed = {"gamma": 1.0, "variance": 1.0, "beta": 0.0, "mean": 0.0, "bias": 0.0}
        return (fixed[role], 0.0) if role in fixed else (0.0, layer.spread)
    return {
        "gamma": (1.0, 0.25),
        "beta": (0.0, 0.1),
        # Above the variance that it will meet, so that a deep network stays small in inference.
        "variance": (4 * shrink**2, shrink**2),
        "mean": (0.0, 0.1 * shrink),
        "bias": (0.0, 0.1 * shrink),
    }.get(role, (0.0, layer.spread * shrink))


def draw_weights(network: Network, draw: WeightDraw) -> Dict[str, np.ndarray]:
    """Draws the weights in float32, by their names in the network."""
    random = np.random.RandomState([*divmod(draw.seed, 2**32), draw.telling])
    shrunk = _normalised(network.layers)
    learning = [layer for layer in walk(network.layers) if layer.tensors()]
    weights = {}
    for layer in learning:
        for role, shape in layer.tensors().items():
            middle, half = _range(layer, role, draw.telling, _SHRINK ** (layer.name in shrunk))
            if layer is learning[-1]:
                half *= draw.boost
            # Sixteen bits are plenty, and many times faster to draw than a float64.
            values = random.randint(-(2**15), 2**15, shape, np.int16).astype(np.float32)
            values *= np.float32(half / 2**15)
            values += np.float32(middle)
            weights[layer.key(role)] = values
    return weights


def checked_indices(shape: Shape) -> Tuple[np.ndarray, ...]:
    """Picks all of a small tensor, and a fixed random choice from a large one."""
    size = volume(shape)
    if size <= _MOST_CHECKED:
        return np.unravel_index(np.arange(size), shape)
    return np.unravel_index(np.random.RandomState(0).randint(size, size=_MOST_CHECKED), shape)


def checked(array: np.ndarray) -> np.ndarray:
    return np.asarray(array[checked_indices(array.shape)], np.float64)
