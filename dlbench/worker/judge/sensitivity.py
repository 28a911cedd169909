"""Finds the inputs and weights whose effect on a reference's outputs is too small to check."""

import contextlib
import functools
import math
import sys
import time
from typing import (
    Callable,
    ContextManager,
    Dict,
    Iterator,
    List,
    NamedTuple,
    Optional,
    Sequence,
    Set,
)

import numpy as np

from dlbench.checking.arrays import Array, rms
from dlbench.checking.closeness import relative_error
from dlbench.checking.reference import ExpectedOutput, Inputs, NamedOutput, Reference, judge_output
from dlbench.checking.walk import leaves_of
from dlbench.specs.judge import decode, encode
from dlbench.specs.variations import TELLING
from dlbench.worker.judge.calls import is_float
from dlbench.worker.judge.drawing import InputDraw
from dlbench.worker.judge.input_memory import as_tensor
from dlbench.worker.judge.reference_runner import ReferenceRunner
from dlbench.worker.judge.tensors import copy_of

_MARGIN = 4  # A change must pass the limit this many times over.
_GRADIENT_MARGIN = 40  # A gradient gives only a rough estimate of it.
_NO_EFFECT = 1e-12  # In float64. It cancels, as a bias does before a normalisation.
_LEAST_FOR_GRADIENTS = 7  # Fewer weights are quicker to try one by one.


class _Trial(NamedTuple):
    draw: InputDraw
    inputs: Inputs
    others: Inputs  # Of another draw.
    expected: List[ExpectedOutput]


def _has_moved(outputs: Sequence[NamedOutput], expected: Sequence[ExpectedOutput]) -> bool:
    return any(
        output.shape != right.shape
        or judge_output(output.values, right._replace(limit=_MARGIN * right.limit)).fault
        for output, right in zip(outputs, expected)
        if not (right.is_noise or right.is_random)
    )


def _perturbed(values: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(0)
    changes = random.uniform(0.25, 0.75, values.shape) * random.choice([-1, 1], values.shape)
    return np.asarray(values * (1 + changes), values.dtype)


Change = Callable[[_Trial], ContextManager[Inputs]]


class Sensitivity:
    """Studies the reference with the weights that it has now, until a deadline."""

    def __init__(self, runner: ReferenceRunner, reference: Reference, deadline: float) -> None:
        self._runner, self._reference, self._deadline = runner, reference, deadline
        self._trials: Dict[str, Optional[_Trial]] = {}
        usual = self._trial("")
        assert usual is not None
        self._usual, self.expected = usual, usual.expected
        slots = runner.source.slots
        kept = [
            form.changed_slot is None or not slots[form.changed_slot].is_state
            for form in runner.forms
        ]
        self._results = sum(kept)  # The outputs before the state.

    def _trial(self, variation: str) -> Optional[_Trial]:
        runner = self._runner
        if variation not in self._trials:
            self._trials[variation] = None
            try:
                other, draw = (runner.source.draw(seed, variation) for seed in (2, 1))
                others, inputs = runner.use(other), runner.use(draw)
                [expected] = self._reference.expect([inputs])
            except Exception:  # Varied inputs may be outside the reference's domain.
                if not variation:
                    raise
                return None
            is_finite = all(np.isfinite(right.values).all() for right in expected)
            if not variation or (draw.is_accepted and is_finite):
                self._trials[variation] = _Trial(draw, inputs, others, expected)
        return self._trials[variation]

    def is_constant(self) -> bool:
        """Whether its results are all the same on the usual inputs, which the timed calls get."""
        runner, source = self._runner, self._runner.source
        for seed in (2, 3, 4):
            drawn = runner.use(source.draw(seed))[: source.arguments]
            outputs = runner.run(False, [*drawn, *self._usual.inputs[source.arguments :]])
            if _has_moved(outputs[: self._results], self.expected):
                return False
        return True

    def _is_weak(self, change: Change) -> bool:
        """Whether a change has an effect, which yet stays near the limit on every kind of input."""
        has_effect, runner = False, self._runner
        for trial in filter(None, map(self._trial, ["", *TELLING])):
            if time.monotonic() > self._deadline:
                return True
            runner.use(trial.draw)
            try:
                with change(trial) as inputs:
                    if _has_moved(runner.run(False, inputs), trial.expected):
                        return False
                    outputs = [] if has_effect else runner.run(self._reference.has_float64, inputs)
            except MemoryError:
                raise
            except Exception:  # It cannot do without the value that was changed.
                return False
            has_effect |= any(
                relative_error(output.values, right.values) > _NO_EFFECT * right.limit / 1e-5
                for output, right in zip(outputs, trial.expected)
                if not (right.is_noise or right.is_random)
            )
        return has_effect

    @contextlib.contextmanager
    def _other_input(self, place: int, trial: _Trial) -> Iterator[Inputs]:
        inputs, (values, dtype) = list(trial.inputs), trial.inputs[place]
        is_drawn = place in self._runner.source.drawn
        inputs[place] = trial.others[place] if is_drawn else Array(_perturbed(values), dtype)
        yield inputs

    @contextlib.contextmanager
    def _other_weight(self, name: str, trial: _Trial) -> Iterator[Inputs]:
        runner, sides = self._runner, {False, self._reference.has_float64}
        usual, dtype = copy_of(runner.variables()[name].value)

        def assign(stored: np.ndarray) -> None:
            for wide in sides:
                runner.variables(wide)[name].assign(as_tensor(stored, dtype, "torch", "cpu"))

        assign(encode(_perturbed(decode(usual, dtype)), dtype))
        try:
            yield trial.inputs
        finally:
            assign(usual)

    def weak_inputs(self) -> List[str]:
        source = self._runner.source
        places = sorted({*source.drawn, *source.constants})
        return [
            source.slots[place].name
            for place in (places if places[1:] else [])  # `is_constant` has tried an only one.
            if self._is_weak(functools.partial(self._other_input, place))
        ]

    def weak_weights(self, names: Sequence[str]) -> List[str]:
        strong = self._strong_by_gradient() if len(names) >= _LEAST_FOR_GRADIENTS else set()
        # A BatchNorm's statistics have no gradient, and act as its weight and bias do.
        strong |= {
            name[: -len("weight")] + statistic
            for name in strong
            if name.endswith("weight")
            for statistic in ("running_mean", "running_var")
        }
        return [
            name
            for name in names
            if name not in strong and self._is_weak(functools.partial(self._other_weight, name))
        ]

    def _strong_by_gradient(self) -> Set[str]:
        """Clears most weights in one backward pass, from a random direction in the outputs."""
        torch, runner = sys.modules["torch"], self._runner
        weights = {k: v for k, v in runner.model.named_parameters() if v.requires_grad}
        outputs, directions = [], []
        try:
            runner.use(self._usual.draw)
            leaves = leaves_of(runner.call_with_graph(self._usual.inputs), False)
            for (_, leaf), right in zip(leaves, self.expected):
                allowed = right.limit * rms(right.values) * math.sqrt(right.values.size)
                if is_float(leaf) and leaf.requires_grad and 0 < allowed < math.inf:
                    outputs.append(leaf)
                    directions.append(torch.randn_like(leaf) / allowed)
            found = torch.autograd.grad(
                outputs, list(weights.values()), directions, allow_unused=True
            )
        except Exception:  # It has no gradients, or no room for them.
            return set()
        return {
            name
            for (name, weight), gradient in zip(weights.items(), found)
            if gradient is not None
            and float((gradient.to_dense() * weight.detach()).abs().double().norm())
            > _GRADIENT_MARGIN
        }
