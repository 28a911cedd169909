"""The right answers of a user's model or function, for `macro`, `explain` and `judge` alike."""

import math
import pickle
import random
import sys
import time
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Set

import numpy as np

from dlbench.checking.arrays import (
    Array,
    finite_share,
    is_finite,
    is_whole,
    item_bytes,
    kind_of,
    library,
    mapped,
    new_like,
    rms,
    slices_of,
    together,
    widened,
)
from dlbench.checking.closeness import AGREED, Judgement, judge_error, judge_within, relative_error
from dlbench.checking.noise import Noise
from dlbench.checking.tolerances import (
    LEAST_GRADIENT_LIMIT,
    OWN_ERROR_ALLOWANCE,
    least_limit,
    precision_of,
    tolerance,
)
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume

_NOISE = 0.25  # An output that needs a wider limit is nothing but rounding.
_LEAST_GRADIENT = 1e-3  # A gradient below this share of the largest is judged on that scale.
_MOST_TIES = 0.01  # The share of whole numbers that rounding may be taken to have changed.
_MOST_NAMED = 4
_MOST_REPEATS, _PATIENCE_S = 1000, 3.0


class NamedOutput(NamedTuple):
    name: str
    dtype: str
    shape: Shape
    values: Any  # All of them, or an evenly spread part.


class ExpectedOutput(NamedTuple):
    """One output of the reference on one draw of inputs, and how far a result may be from it."""

    name: str
    dtype: str
    shape: Shape
    values: Any  # In float64, if the reference runs in that.
    limit: float  # For whole numbers, the share that may differ. Infinite for a random output.
    is_noise: bool = False
    least_size: float = 0.0  # Of a gradient, which may be nothing but rounding around zero.
    slack: Any = None  # How far each element may be off besides, if that was worked out.
    spreading: float = 1.0  # How many times the function magnifies an error in its inputs.

    @property
    def is_random(self) -> bool:
        return self.limit == math.inf


Inputs = Sequence[Array]
Run = Callable[[Inputs], List[NamedOutput]]
RunInParts = Callable[[Inputs], Optional[List[NamedOutput]]]


def judge_output(values: Any, expected: ExpectedOutput) -> Judgement:
    """Judges one output of a contestant or a candidate, which has the right shape."""
    if expected.is_random:
        is_lost = is_finite(expected.values) and not is_finite(values)
        return Judgement(None, "NaN or infinity, and the reference none") if is_lost else AGREED
    if kind_of(expected.values) not in "fc":
        return _judge_whole_numbers(values, expected)
    if expected.least_size:  # A gradient is judged as a whole.
        error = relative_error(values, expected.values, expected.least_size)
        return judge_error(error, expected.limit)
    judgement = judge_within(values, expected.values, expected.limit)
    has_slack = judgement.fault and expected.slack is not None
    if (
        has_slack
        and not judge_within(values, expected.values, expected.limit, expected.slack).fault
    ):
        judgement = judgement._replace(fault=None)
    return judgement._replace(error=0.0) if expected.is_noise and not judgement.fault else judgement


def _judge_whole_numbers(values: Any, expected: ExpectedOutput) -> Judgement:
    given, right = together(values, expected.values)
    wrong = given != right
    if expected.slack is not None:
        slack = together(given, expected.slack)[1]
        wrong &= (slack == 0) | (abs(widened(given) - widened(right)) > slack)
    count, size = int(wrong.sum()), volume(wrong.shape)
    is_wrong = count > expected.limit * size
    return Judgement(0.0, f"{count:,} wrong of its {size:,} values" if is_wrong else None)


def outputs_apart(one: Sequence[Any], other: Sequence[Any], least_size: float = 0.0) -> Set[int]:
    """Finds the outputs in which two calls differ by more than their types' rounding."""

    def differ(ours: Any, theirs: Any) -> bool:
        if least_size:
            return relative_error(theirs.values, ours.values, least_size) > LEAST_GRADIENT_LIMIT
        limit = tolerance(ours.dtype, 1) if precision_of(ours.dtype).unit else 0.0
        return bool(judge_within(theirs.values, ours.values, limit).fault)

    pairs = enumerate(zip(one, other))
    return {place for place, (a, b) in pairs if a.shape != b.shape or differ(a, b)}


def some_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")


def _generator_states() -> List[bytes]:
    states = [pickle.dumps((random.getstate(), np.random.get_state()))]
    torch = sys.modules.get("torch")
    if torch:
        on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        states += [state.numpy().tobytes() for state in [torch.get_rng_state(), *on_gpus]]
    return states


class _Moves(NamedTuple):
    """What nudging the inputs does to an output."""

    most: Any  # For each element.
    spreading: Optional[float] = None

    def including(self, usual: NamedOutput, nudged: NamedOutput, size: float) -> "_Moves":
        if usual.shape != nudged.shape:
            return self
        _extend(self.most, nudged.values, usual.values)
        if self.spreading is not None or not size:
            return self
        return _Moves(self.most, relative_error(nudged.values, usual.values) / size)


class Reference:
    """Studies a function by running it in its own precision, in float64, and on nudged inputs."""

    def __init__(
        self,
        run: Run,
        run_in_float64: Optional[Run],
        first: Inputs,
        classify: Callable[[Exception], Optional[str]],
        max_error: float = 0.0,
        are_gradients: bool = False,  # All outputs but the first, which is then the loss.
        run_in_parts: Optional[RunInParts] = None,  # In float64. It gives None if it cannot.
    ) -> None:
        self._run_in_parts = run_in_parts
        self._run, self._run_in_float64, self._max_error = run, run_in_float64, max_error
        self._classify, self._has_run_in_float64 = classify, False
        outputs = run(first)
        sizes = [rms(output.values) for output in outputs[1:]] if are_gradients else []
        self._least_size = _LEAST_GRADIENT * max(filter(math.isfinite, sizes), default=0.0)
        self._random = self._random_among(outputs, first)
        self.is_random = bool(self._random)
        self.doubt = ""  # Why a result that passes may still be wrong.
        if self._random:
            names = some_names([outputs[place].name for place in sorted(self._random)])
            self.doubt = f"the reference is random, so the values of {names} cannot be shown right"
        elif not any(finite_share(output.values) for output in outputs):
            self.doubt = "the reference's outputs are all NaN or infinite"

    def _random_among(self, outputs: List[NamedOutput], inputs: Inputs) -> Set[int]:
        """A call that draws random numbers is repeated further, since they may matter seldom."""
        deadline, before = time.monotonic() + _PATIENCE_S, _generator_states()
        for _ in range(_MOST_REPEATS):
            apart = outputs_apart(outputs, self._run(inputs), self._least_size)
            if apart or _generator_states() == before or time.monotonic() > deadline:
                break
        return apart

    @property
    def has_float64(self) -> bool:
        """Whether it runs in float64, which the first `expect` finds out."""
        return self._run_in_float64 is not None

    def expect(
        self, draws: Sequence[Inputs], with_slack: bool = False
    ) -> List[List[ExpectedOutput]]:
        """Gives the right outputs for each draw. Their slack costs four more calls on each."""
        usual = [self._run(inputs) for inputs in draws]
        nudged = [self._nudged(*pair) if with_slack else [] for pair in zip(draws, usual)]
        wide = [self._in_float64(*pair) for pair in zip(draws, usual)]
        least_size = self._least_size
        expected: List[List[ExpectedOutput]] = [[] for _ in draws]
        for place, outputs in enumerate(zip(*usual)):
            rights = [draw[place].values for draw in wide]
            errors = (relative_error(o.values, r, least_size) for o, r in zip(outputs, rights))
            allowed = OWN_ERROR_ALLOWANCE * max(errors)
            limit = self._limit(place, outputs[0], draws[0], allowed)
            name, dtype, is_noise = outputs[0].name, outputs[0].dtype, allowed > _NOISE
            is_noise &= bool(precision_of(dtype).unit)
            for answers, output, right, moves in zip(expected, outputs, rights, nudged):
                answer = ExpectedOutput(
                    name, dtype, output.shape, right, limit, is_noise, least_size
                )
                answers.append(_with_slack(answer, output, moves[place]) if moves else answer)
        return expected

    def expect_quickly(self, inputs: Inputs) -> List[ExpectedOutput]:
        """Gives its outputs in its own precision, with half of their least limits.

        A result that is so near to those would also pass against float64.
        """
        return [
            ExpectedOutput(*output, self._limit(place, output, inputs, 0.0) / 2)
            for place, output in enumerate(self._run(inputs))
        ]

    def _limit(self, place: int, output: NamedOutput, inputs: Inputs, allowed: float) -> float:
        if place in self._random or not precision_of(output.dtype).unit:
            return math.inf if place in self._random else min(allowed, _MOST_TIES)
        return max(self._least_limit(output, inputs), allowed, self._max_error)

    def _least_limit(self, output: NamedOutput, inputs: Inputs) -> float:
        elements = max(1, volume(output.shape))
        sums = [max([volume(array.shape) // elements, *array.shape]) for array, _ in inputs]
        return least_limit(output.dtype, max(sums, default=1), self.has_float64)

    def _from_parts(self, inputs: Inputs, usual: List[NamedOutput]) -> List[NamedOutput]:
        """Parts stand for the whole only if they bear it out, since code may single out a row."""
        parts = self._run_in_parts(inputs) if self._run_in_parts and self.has_float64 else None
        if parts is None or [part.shape for part in parts] != [own.shape for own in usual]:
            return []
        wide = [_wider(*pair) for pair in zip(usual, parts)]
        for own, right in zip(usual, wide):
            limit = self._least_limit(own, inputs) if precision_of(own.dtype).unit else 0.0
            if judge_output(own.values, ExpectedOutput(*right, limit)).fault:
                return []
        return wide

    def _in_float64(self, inputs: Inputs, usual: List[NamedOutput]) -> List[NamedOutput]:
        """Gives the outputs in float64. The usual ones stand in for what fails, or overflows."""
        parted = self._from_parts(inputs, usual)
        if parted:
            self._has_run_in_float64 = True
            return parted
        try:
            wide = self._run_in_float64(inputs) if self._run_in_float64 else usual
            if len(wide) != len(usual):
                raise ValueError("in float64 it has other outputs")
        except Exception as error:  # The user's code can raise anything.
            is_fatal = isinstance(error, MemoryError) or self._classify(error) == "out-of-memory"
            if is_fatal or self._has_run_in_float64:
                raise
            self._run_in_float64, wide = None, usual
        self._has_run_in_float64 = True
        return [_wider(*pair) for pair in zip(usual, wide)]

    def _nudged(self, inputs: Inputs, usual: List[NamedOutput]) -> List[_Moves]:
        """Runs it on inputs that are off by a tiny random share, in two opposite pairs."""
        size = _nudge_size([*inputs, *usual])
        found = [_Moves(new_like(o.values, o.values.shape, _slack_type(o.values))) for o in usual]
        floats = [kind_of(values) == "f" and not is_whole(values) for values, _ in inputs]
        for seed, sign in [(0, 1), (0, -1), (1, 1), (1, -1)] if any(floats) else ():
            try:
                outputs = self._run(_off_by(sign * size, inputs, floats, Noise(seed)))
            except Exception:  # Such inputs may be outside its domain.
                continue
            found[: len(outputs)] = map(
                _Moves.including, found, usual, outputs, [size] * len(usual)
            )
            outputs.clear()
        return found


def _off_by(share: float, inputs: Inputs, chosen: Sequence[bool], noise: Noise) -> Inputs:
    def nudged(part: Any) -> Any:
        return part * (1 + share * widened(noise.normal(part)))

    pairs = zip(inputs, chosen)
    return [Array(mapped(nudged, a.values), a.dtype) if is_chosen else a for a, is_chosen in pairs]


def _slack_type(values: Any) -> str:
    return "float32" if kind_of(values) == "f" and item_bytes(values) <= 4 else "float64"


def _extend(most: Any, one: Any, other: Any, factor: int = 1) -> None:
    """Raises each element of `most` to the distance between two arrays, and then multiplies it."""
    xp, other = library(most), together(one, other)[1]
    with np.errstate(all="ignore"):
        for part in slices_of(most):
            distance = abs(widened(one[part]) - widened(other[part]))
            most[part] = factor * xp.maximum(widened(most[part]), distance)


def _nudge_size(arrays: Sequence[Any]) -> float:
    return max((precision_of(array.dtype).nudge for array in arrays), default=0.0)


def _wider(usual: NamedOutput, wide: NamedOutput) -> NamedOutput:
    if usual.shape != wide.shape:
        return usual
    if is_finite(usual.values):
        return usual._replace(values=wide.values)
    narrow, values = together(usual.values, wide.values)
    xp = library(narrow)
    return usual._replace(values=xp.where(xp.isfinite(narrow), values, narrow))


def _with_slack(expected: ExpectedOutput, usual: NamedOutput, moves: _Moves) -> ExpectedOutput:
    """Lets each element be off by twice what the reference's own rounding, or a nudge, does to it.

    Rounding can cross a ReLU's kink or settle a tie, which moves some elements by a step.
    """
    slack = moves.most
    _extend(slack, usual.values, expected.values, 2)
    if not is_finite(slack):
        slack[~library(slack).isfinite(slack)] = 0
    spreading = 1.0 if moves.spreading is None else moves.spreading
    return expected._replace(slack=slack, spreading=spreading)
