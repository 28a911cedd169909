"""One step of SGD on all of a model's tensors: v = momentum * v + g, then w -= lr * v.

The spec has the tensors end to end in one vector, and each framework gets them one by one.
"""

from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.specs.kernel import Kernel, Pick
from dlbench.specs.options import Option, Shape, dimensions, one_of
from dlbench.specs.tensors import Expected, Input, Values

LR, MOMENTUM = 0.125, 0.875  # Every type holds them exactly.
_MOST_TENSORS = 10_000


def counted(text: str) -> List[Shape]:
    """Parses each term's count and size."""
    return [(1, *dimensions("SIZE or COUNTxSIZE", 1, 2)(term))[-2:] for term in text.split("+")]


def spell_tensors(terms: Sequence[Shape]) -> str:
    return "+".join(f"{count}x{size}" if count > 1 else str(size) for count, size in terms)


def sizes_of(tensors: str) -> List[int]:
    return [size for count, size in counted(tensors) for _ in range(count)]


def require_few(tensors: str) -> None:
    if sum(count for count, _ in counted(tensors)) > _MOST_TENSORS:
        raise ValueError(f"that is more than {_MOST_TENSORS:,} tensors")


def pick_elements(sizes: Sequence[int], pick: Pick) -> Optional[np.ndarray]:
    """Picks the elements to check, with some from every tensor."""
    ends = np.cumsum(sizes)
    chosen = pick(int(ends[-1]), 2**12)
    return None if chosen is None else np.union1d(chosen, ends - 1)


def clipping(gradients: Values, limit: float) -> float:
    """What clipping their norm to `limit` multiplies them by. A limit of 0 is none."""
    squares = np.square(gradients.pool, dtype=np.float64)
    whole, rest = divmod(gradients.shape[0], len(squares))
    norm = float(whole * squares.sum() + squares[:rest].sum()) ** 0.5
    return limit / max(norm, limit) if limit else 1.0


class Sgd(NamedTuple):
    tensors: str
    momentum: str = "on"
    clip: str = "off"

    @property
    def sizes(self) -> List[int]:
        return sizes_of(self.tensors)

    @property
    def has_momentum(self) -> bool:
        return self.momentum == "on"

    @property
    def clip_norm(self) -> float:
        """About half of the gradients' norm, or 0 for none."""
        return float(sum(self.sizes) ** 0.5 / 2) if self.clip == "on" else 0.0

    def check(self) -> None:
        require_few(self.tensors)

    def inputs(self) -> Dict[str, Input]:
        vector = Input(self.output_shape())
        return {
            "w": vector,
            "g": vector,
            **({"v": vector._replace(state=True)} if self.has_momentum else {}),
        }

    def output_shape(self) -> Shape:
        return (sum(self.sizes),)

    def flops(self, backward: bool) -> int:
        return sum(self.sizes) * (2 + 2 * self.has_momentum + 3 * bool(self.clip_norm))

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        chosen = pick_elements(self.sizes, pick)
        change = values["g"].take(chosen) * clipping(values["g"], self.clip_norm)
        terms = sum(self.sizes) if self.clip_norm else 2
        expected = {}
        if self.has_momentum:
            change += MOMENTUM * values["v"].take(chosen)
            expected["v"] = Expected(change, (chosen,), terms, 1.0)
        return {
            "y": Expected(values["w"].take(chosen) - LR * change, (chosen,), terms, LR),
            **expected,
        }


TENSORS = Option(
    "tensors",
    "SIZE+COUNTxSIZE+...",
    lambda text: spell_tensors(counted(text)),
    "4x1048576+4x1024",
    "the sizes of the tensors that one call updates",
    essential=True,
)
CLIP = one_of("clip", "on|off", "by the norm of all the gradients", "off")
KERNEL = Kernel(
    summary="the update of SGD",
    spec=Sgd,
    options=[TENSORS, one_of("momentum", "on|off", "with a velocity for each weight"), CLIP],
    rate="bytes",
    passes=("forward",),
    in_place=True,
    wide_only=True,
    on_gpu=[("tensors", "4x8388608+4x1024")],
)
