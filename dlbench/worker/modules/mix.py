"""Puts the user's samples into batches as they come, and chooses the batches that are timed."""

import math
from typing import Callable, Dict, List, Sequence

import numpy as np

from dlbench.frameworks.backend import Arrays
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume
from dlbench.worker.modules.samples import NEIGHBOURS, InputBatches, shuffled

_TIMED_SAMPLES, _LEAST_TIMED_BATCHES = 24, 4

Encode = Callable[[List[int]], Arrays]  # Makes a batch of the samples with these numbers.


def rows_of(batch: int, size: int, count: int) -> List[int]:
    """The last batch is filled up from the start."""
    return [row % count for row in range(batch * size, (batch + 1) * size)]


def representatives(costs: Sequence[int], count: int) -> List[int]:
    """Chooses batches whose mean cost is that of all: from each stratum, the nearest to its mean.

    What one choice is off by, the next makes up for.
    """
    if len(costs) <= count:
        return list(range(len(costs)))
    ranked = np.argsort(costs, kind="stable")[::-1]
    values, owed = np.asarray(costs, float)[ranked], 0.0
    chosen: List[int] = []
    wanted = np.repeat(values, count).reshape(count, -1).mean(1)  # A batch may span two strata.
    for mean in wanted:
        distances = np.abs(values - (mean + owed))
        distances[chosen] = math.inf
        chosen.append(int(distances.argmin()))
        owed += mean - values[chosen[-1]]
    return [int(ranked[place]) for place in chosen]


def _varying(shapes: Sequence[Dict[str, Shape]]) -> Dict[str, List[int]]:
    found = {
        name: [axis for axis in range(len(shape)) if len({own[name][axis] for own in shapes}) > 1]
        for name, shape in shapes[0].items()
    }
    return {name: axes for name, axes in found.items() if axes}


def as_they_come(
    encode: Encode, count: int, size: int, origin: str, most_seen: int = 1 << 30
) -> InputBatches:
    """Gives batches of `count` samples. If their shapes differ, the first few are the timed mix.

    Only `most_seen` batches are made to find that out, and then only those are used.
    """
    order = shuffled(math.ceil(count / size), max(1, NEIGHBOURS // size))

    def batch(number: int) -> Arrays:
        return encode(rows_of(order[number % len(order)], size, count))

    seen = range(min(len(order), most_seen))
    shapes = [{name: array.shape for name, array in batch(n).items()} for n in seen]
    varying, timed = _varying(shapes), []
    if varying:
        costs = [sum(volume(own[name]) for name in varying) for own in shapes]
        timed = representatives(costs, max(_LEAST_TIMED_BATCHES, _TIMED_SAMPLES // size))
        timed.sort(key=lambda place: -costs[place])
        timed.insert(1, timed.pop())  # The two ends come first, and so are always checked.
        order = [order[n] for n in [*timed, *(n for n in seen if n not in timed)]]
        origin += f", in a mix of {len(timed)} batches at their own sizes"
    return InputBatches(batch, origin, min(count, len(order) * size), len(timed), varying)
