"""Finds what a reference carries from one call to the next, such as running statistics.

That state then counts as an input and an output: each call starts from values that dlbench sets.
"""

import time
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

import numpy as np

from dlbench.checking.arrays import Array, checksum, is_finite
from dlbench.errors import Unsupported
from dlbench.specs.judge import FLOATS, Slot, decode, encode
from dlbench.worker.judge.reference_runner import ReferenceRunner
from dlbench.worker.judge.tensors import expose
from dlbench.worker.judge.variables import Variable
from dlbench.worker.seeds import seed_all

_STATES = 4
# A counter may matter only now and then, as where a ring buffer wraps, so it is followed further.
_COUNTED_STATES, _PATIENCE_S, _MOST_BYTES = 132, 2.0, 1 << 28

Snapshot = Dict[str, Optional[np.ndarray]]


def _snapshot(variables: Mapping[str, Variable]) -> Snapshot:
    return {name: variable.read() for name, variable in variables.items()}


def _is_same(one: Optional[np.ndarray], other: Optional[np.ndarray]) -> bool:
    if one is None or other is None:
        return one is other
    return one.shape == other.shape and one.tobytes() == other.tobytes()


def _state_slots(variables: Mapping[str, Variable], before: Snapshot, file: str) -> List[Slot]:
    """Gives a slot for each variable that a call has changed since `before`."""
    slots = []
    for name, variable in variables.items():
        old, new = before[name], variable.read()
        if old is None or new is None or _is_same(old, new):
            continue
        if old.shape != new.shape:
            raise Unsupported(
                f"{file}: {name} changes its shape from call to call, so no two calls do the same "
                "work; make it an input"
            )
        library, dtype = variable.library or "numpy", expose(variable.value)[0].dtype
        slots.append(Slot(name, library, new.shape, new.strides, dtype, is_state=True))
    return slots


def _first_state(slot: Slot, stored: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Replaces zeros and ones by values that tell more, and are positive as a variance is."""
    values = decode(stored, slot.dtype)
    if slot.dtype not in FLOATS or values.size < 2 or (values != values.flat[0]).any():
        return stored
    return np.asarray(encode(values + random.uniform(0.05, 0.25, values.shape), slot.dtype))


def _idle_among(places: Sequence[int], matter: Callable[[Sequence[int]], bool]) -> List[int]:
    """Finds those that do not matter, by halving. Usually that is all of them."""
    if not places or not matter(places):
        return list(places)
    half = len(places) // 2
    return (
        [*_idle_among(places[:half], matter), *_idle_among(places[half:], matter)] if half else []
    )


def _reached_states(
    runner: ReferenceRunner, first: List[Any], has_counter: bool
) -> List[List[Any]]:
    """Gives the state before each of a series of calls."""
    source, states, deadline = runner.source, [first], time.monotonic() + _PATIENCE_S
    fitting = _MOST_BYTES // max(1, sum(array.nbytes for array in first))
    for seed in range(1, max(_STATES, min(_COUNTED_STATES, fitting) if has_counter else 0)):
        source.states = states[-1:]
        try:
            after = runner.run(False, runner.use(source.draw(seed)))[-len(first) :]
        except Exception:  # A cache may be full.
            if seed < _STATES:
                raise
            break
        is_sound = all(is_finite(output.values) for output in after)
        if seed >= _STATES and (time.monotonic() > deadline or not is_sound):
            break
        states.append([encode(output.values, output.dtype) for output in after])
    return states[:-1] if states[_STATES:] else states  # No call has gone well from the last.


def follow_state(runner: ReferenceRunner, seed: int) -> None:
    """Makes the reference's state part of its inputs, with values that its own calls reach."""
    source = runner.source
    draw = source.draw(1)  # Drawing may change the file's variables too.
    before = _snapshot(runner.variables())
    runner.run(False, runner.use(draw))
    slots = _state_slots(runner.variables(), before, runner.file.name)
    if not slots:
        return
    random, start = np.random.default_rng(seed), source.arguments
    stored = [runner.variables()[slot.name].read() for slot in slots]
    first = [_first_state(slot, a, random) for slot, a in zip(slots, stored) if a is not None]
    source.slots = [*source.slots, *slots]
    counters = [slot for slot in slots if slot.dtype not in FLOATS]
    has_counter = not all(slot.name.endswith("num_batches_tracked") for slot in counters)
    states = _reached_states(runner, first, has_counter)

    def outputs_from(arrays: List[Any], ignored: Sequence[int]) -> List[int]:
        state = [Array(decode(array, s.dtype), s.dtype) for array, s in zip(arrays, slots)]
        given = [*runner.use(draw), *state]
        seed_all(0)
        outputs = runner.run(False, given)
        pairs = enumerate(outputs, len(slots) - len(outputs))
        return [checksum(output.values) for place, output in pairs if place not in ignored]

    def matter(places: Sequence[int]) -> bool:
        usual = outputs_from(first, places)
        later = reversed(states[1:] if has_counter else states[-1:])
        mixed = ([(s if n in places else first)[n] for n in range(len(slots))] for s in later)
        return any(outputs_from(arrays, places) != usual for arrays in mixed)

    # A checkpoint shows running statistics. A counter or a scratch buffer must matter to count.
    saved = runner.model.state_dict() if runner.model is not None else {}
    unseen = [n for n, s in enumerate(slots) if not (s.name in saved and s.dtype in FLOATS)]
    idle = _idle_among(unseen, matter)
    kept = [place for place in range(len(slots)) if place not in idle]
    if all(slots[place].dtype in FLOATS for place in kept):
        del states[_STATES:]
    source.slots = [*source.slots[:start], *(slots[place] for place in kept)]
    source.states = [[arrays[place] for place in kept] for arrays in states]
    runner.run(False, runner.use(source.draw(1)))
