"""Finds what a reference carries from one call to the next, such as running statistics.

That state then counts as an input and an output: each call starts from values that dlbench sets.
"""

from typing import Callable, Dict, List, Mapping, Optional, Sequence

import numpy as np

from dlbench.errors import Unsupported
from dlbench.specs.judge import FLOATS, Slot, decode, encode
from dlbench.worker.judge.tensors import expose
from dlbench.worker.judge.variables import Variable

Snapshot = Dict[str, Optional[np.ndarray]]


def snapshot(variables: Mapping[str, Variable]) -> Snapshot:
    return {name: variable.read() for name, variable in variables.items()}


def is_same(one: Optional[np.ndarray], other: Optional[np.ndarray]) -> bool:
    if one is None or other is None:
        return one is other
    return one.shape == other.shape and one.tobytes() == other.tobytes()


def state_slots(variables: Mapping[str, Variable], before: Snapshot, file: str) -> List[Slot]:
    """Gives a slot for each variable that a call has changed since `before`."""
    slots = []
    for name, variable in variables.items():
        old, new = before[name], variable.read()
        if old is None or new is None or is_same(old, new):
            continue
        if old.shape != new.shape:
            raise Unsupported(
                f"{file}: {name} changes its shape from call to call, so no two calls do the same "
                "work; make it an input"
            )
        library, dtype = variable.library or "numpy", expose(variable.value)[0].dtype
        slots.append(Slot(name, library, new.shape, new.strides, dtype, is_state=True))
    return slots


def first_state(slot: Slot, stored: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Replaces zeros and ones by values that tell more, and are positive as a variance is."""
    values = decode(stored, slot.dtype)
    if slot.dtype not in FLOATS or values.size < 2 or (values != values.flat[0]).any():
        return stored
    return encode(values + random.uniform(0.05, 0.25, values.shape), slot.dtype)


def idle_among(places: Sequence[int], matter: Callable[[Sequence[int]], bool]) -> List[int]:
    """Finds those that do not matter, by halving. Usually that is all of them."""
    if not places or not matter(places):
        return list(places)
    half = len(places) // 2
    return [*idle_among(places[:half], matter), *idle_among(places[half:], matter)] if half else []
