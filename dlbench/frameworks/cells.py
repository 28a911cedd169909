"""The recurrent cells' equations, for frameworks that have a loop but no recurrent operator."""

from typing import Callable, List, NamedTuple, Sequence

from dlbench.frameworks.backend import Tensor


class Operators(NamedTuple):
    sigmoid: Callable[[Tensor], Tensor]
    tanh: Callable[[Tensor], Tensor]
    split: Callable[[Tensor, int], Sequence[Tensor]]  # Into equal parts, along the last axis.


def states_of(cell: str) -> int:
    return 2 if cell == "lstm" else 1


def advance(
    ops: Operators, cell: str, from_input: Tensor, from_state: Tensor, state: Sequence[Tensor]
) -> List[Tensor]:
    """The next state, output first, given the two projections with their biases."""
    if cell == "vanilla":
        return [ops.tanh(from_input + from_state)]
    if cell == "lstm":
        i, f, g, o = ops.split(from_input + from_state, 4)
        inner = ops.sigmoid(f) * state[1] + ops.sigmoid(i) * ops.tanh(g)
        return [ops.sigmoid(o) * ops.tanh(inner), inner]
    a, b = ops.split(from_input, 3), ops.split(from_state, 3)
    reset, update = ops.sigmoid(a[0] + b[0]), ops.sigmoid(a[1] + b[1])
    new = ops.tanh(a[2] + reset * b[2])
    return [new + update * (state[0] - new)]
