"""Scaled dot-product attention: y = softmax(q k' / sqrt(head size)) v.

The axes are batch, head, position and feature. Neighbouring query heads share a head of keys and
values. The queries are the last of the keys' positions, so a causal one sees a whole cache.
"""

from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from dlbench.specs.functions import softmax
from dlbench.specs.kernel import Columns, Kernel, Pick
from dlbench.specs.network import Layer
from dlbench.specs.options import Option, Shape, integer, one_of
from dlbench.specs.tensors import Expected, Input, Values

_SLACK = 3  # Without fusion, the scores and the weights are each rounded to the tensors' type.
_MOST_SCORES = 2**21  # At a time, in the reference.


class Attention(NamedTuple):
    batch_size: int
    heads: int
    kv_heads: int
    head_size: int
    queries: int
    keys: int
    causal: str = "on"
    backend: str = "auto"

    @property
    def unused(self) -> List[str]:
        return ["backend"] if self.backend == "auto" else []

    @property
    def variant(self) -> str:
        return "attention" if self.backend == "auto" else "attention_by_backend"

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def is_masked(self) -> bool:
        return self.causal == "on" and self.queries > 1

    @property
    def scale(self) -> float:
        return float(self.head_size**-0.5)

    @property
    def pairs(self) -> int:
        """Counts the pairs of a query and a key that it sees, in one head."""
        return self.queries * self.keys - self.is_masked * self.queries * (self.queries - 1) // 2

    def mask(self, queries: Optional[np.ndarray] = None) -> np.ndarray:
        """Makes the mask that is added to the scores of those queries, or of all."""
        rows = np.arange(self.queries) if queries is None else queries
        hidden = np.arange(self.keys) > rows[:, None] + self.keys - self.queries
        return np.where(hidden & self.is_masked, np.float32(-np.inf), np.float32(0))

    def check(self) -> None:
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.kv_heads} kv heads do not divide {self.heads} heads")
        if self.causal == "on" and self.queries > self.keys:
            raise ValueError("causal attention needs at least as many keys as queries")

    def inputs(self) -> Dict[str, Input]:
        cache = Input((self.batch_size, self.kv_heads, self.keys, self.head_size))
        return {"q": Input(self.output_shape()), "k": cache, "v": cache}

    def output_shape(self) -> Shape:
        return self.batch_size, self.heads, self.queries, self.head_size

    def flops(self, backward: bool) -> int:
        return 4 * self.batch_size * self.heads * self.pairs * self.head_size * (1 + 2 * backward)

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        batches, shared = pick(self.batch_size, 2), pick(self.kv_heads, 2)
        heads = None if shared is None else np.add.outer(shared * self.group, range(self.group))
        # The keys' gradients need every query.
        rows = None if backward else pick(self.queries, 32)
        picked = (batches, None if heads is None else heads.ravel(), rows)
        k, v = (values[name].take(batches, shared)[:, :, None] for name in "kv")
        q = values["q"].take(*picked).reshape(*k.shape[:2], self.group, -1, self.head_size)
        dy = values["dy"].take(*picked).reshape(q.shape) if backward else q
        y, dq, dk, dv = map(np.zeros_like, (q, q, k, v))
        places = np.arange(self.queries) if rows is None else rows
        step = max(1, _MOST_SCORES // (q[..., 0, 0].size * self.keys))
        for start in range(0, len(places), step):
            block = np.s_[..., start : start + step, :]
            scores = q[block] @ k.swapaxes(-1, -2) * self.scale
            weights = softmax(scores + self.mask(places[start : start + step]))
            y[block] = weights @ v
            if backward:
                kept = (dy[block] * y[block]).sum(-1, keepdims=True)
                dscores = weights * (dy[block] @ v.swapaxes(-1, -2) - kept) * self.scale
                dq[block] = dscores @ k
                dk += (dscores.swapaxes(-1, -2) @ q[block]).sum(2, keepdims=True)
                dv += (weights.swapaxes(-1, -2) @ dy[block]).sum(2, keepdims=True)

        def expected(array: np.ndarray, of_keys: bool = False) -> Expected:
            merged = array.reshape(len(array), -1, *array.shape[-2:])
            size = (self.group * self.queries / self.keys if of_keys else 1) ** 0.5 / self.keys**0.5
            terms = self.head_size + max(self.keys, self.group * self.queries)
            return Expected(merged, (batches, shared) if of_keys else picked, terms, size, _SLACK)

        gradients = {"dq": expected(dq), "dk": expected(dk, True), "dv": expected(dv, True)}
        return {"y": expected(y), **(gradients if backward else {})}


def attention_of(layer: Layer, batch_size: int) -> Attention:
    (steps, features), causal = layer.output_shape, "on" if layer.causal else "off"
    heads = (layer.size, layer.kv_heads, features // layer.size)
    return Attention(batch_size, *heads, steps, steps, causal)


def _attention(**fields: Any) -> Attention:
    return Attention(**{"kv_heads": fields["heads"], "keys": fields["queries"], **fields})


KERNEL = Kernel(
    summary="scaled dot-product attention",
    spec=_attention,
    options=[
        Option("batch_size", "N", integer(), "1", "sequences in a call"),
        Option("heads", "N", integer(), "12", "of the queries", essential=True),
        Option("kv_heads", "N", integer(), "", "of the keys and values (default: --heads)"),
        Option("head_size", "N", integer(), "64", "features in a head", essential=True),
        Option("queries", "N", integer(), "512", "1 is a step of decoding", essential=True),
        Option("keys", "N", integer(), "", "with those in a cache (default: --queries)"),
        one_of("causal", "on|off", "whether a query sees only the keys up to its own"),
        one_of("backend", "auto|flash|efficient|cudnn|math", "PyTorch's; several are compared"),
    ],
    columns=[Columns("batch_size", ("batch",))],
    reference_bytes=lambda spec, _: 256 * spec.head_size * (spec.group * spec.queries + spec.keys),
    selector=("backend", "torch"),
    on_gpu=[("batch_size", "4"), ("heads", "32"), ("head_size", "128"), ("queries", "2048")],
)
