"""Finds the parts of a language model's export, which `worker/modules/language.py` makes."""

from typing import List, NamedTuple

from dlbench.frameworks._onnx.outline import GraphOutline, Node


class CachedAttention(NamedTuple):
    node: Node  # Its inputs begin with q, k and v, and its outputs are y and the new cache.
    heads: int
    kv_heads: int
    head_size: int


def attentions_of(outline: GraphOutline) -> List[CachedAttention]:
    shapes = {port.name: port.shape for port in (*outline.inputs, *outline.values)}
    return [
        CachedAttention(
            node, int(shapes[node.inputs[0]][1]), *map(int, shapes[node.inputs[4]][1::2])
        )
        for node in outline.nodes
        if node.operator == "Attention"
    ]
