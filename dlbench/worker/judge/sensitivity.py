"""Finds the inputs and weights whose effect on a reference's outputs is too small to check."""

import contextlib
import functools
import math
import sys
import time
from typing import (
    Any,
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

from dlbench.checking.arrays import Array, finite_share, is_finite, mapped, rms
from dlbench.checking.closeness import relative_error
from dlbench.checking.noise import Noise
from dlbench.checking.reference import ExpectedOutput, Inputs, NamedOutput, Reference, judge_output
from dlbench.checking.variations import TELLING
from dlbench.checking.walk import leaves_of
from dlbench.specs.judge import decode, encode
from dlbench.specs.tensors import volume
from dlbench.worker.judge.calls import is_float
from dlbench.worker.judge.input_memory import as_tensor
from dlbench.worker.judge.oracle import InputDraw
from dlbench.worker.judge.reference_runner import ReferenceRunner
from dlbench.worker.judge.tensors import copy_of

_MARGIN = 4  # A change must pass the limit this many times over.
_GRADIENT_MARGIN = 40  # A gradient gives only a rough estimate of it.
_NO_EFFECT = 1e-12  # In float64. It cancels, as a bias does before a normalisation.
_LEAST_FOR_GRADIENTS = 7  # Fewer weights are quicker to try one by one.


class _Trial(NamedTuple):
    draw: InputDraw
    inputs: Inputs
    variation: str
    expected: List[ExpectedOutput]


def _has_moved(outputs: Sequence[NamedOutput], expected: Sequence[ExpectedOutput]) -> bool:
    return any(
        output.shape != right.shape
        or judge_output(output.values, right._replace(limit=_MARGIN * right.limit)).fault
        for output, right in zip(outputs, expected)
        if not (right.is_noise or right.is_random)
    )


def _perturbed(values: Any) -> Any:
    def changed(part: Any) -> Any:
        signs = 2 * noise.integers(part, 0, 2) - 1
        return part * (1 + noise.uniform(part, 0.25, 0.75) * signs)

    noise = Noise(0)
    return mapped(changed, values)


Change = Callable[[_Trial], ContextManager[Inputs]]


class Sensitivity:
    """Studies the reference with the weights that it has now, until a deadline."""

    def __init__(self, runner: ReferenceRunner, reference: Reference, deadline: float) -> None:
        self._runner, self._reference, self._deadline = runner, reference, deadline
        self._trials: Dict[str, Optional[_Trial]] = {}
        self.limits = [right.limit for right in self._usual.expected]
        self.finite_shares = [finite_share(right.values) for right in self._usual.expected]
        slots = runner.source.slots
        kept = [
            form.changed_slot is None or not slots[form.changed_slot].is_state
            for form in runner.forms
        ]
        self._results = sum(kept)  # The outputs before the state.

    @property
    def _usual(self) -> _Trial:
        usual = self._trial("")
        assert usual is not None
        return usual

    def free_memory(self) -> None:
        """A large problem has room for one trial only."""
        if self._runner.is_large:
            self._trials = {name: None for name, trial in self._trials.items() if trial is None}

    def _trial(self, variation: str) -> Optional[_Trial]:
        runner = self._runner
        if variation not in self._trials:
            self.free_memory()
            self._trials[variation] = None
            try:
                draw = runner.source.draw(1, variation)
                inputs = runner.use(draw)
                [expected] = self._reference.expect([inputs])
            except Exception:  # Varied inputs may be outside the reference's domain.
                if not variation:
                    raise
                return None
            if not variation or (draw.is_accepted and all(is_finite(e.values) for e in expected)):
                self._trials[variation] = _Trial(draw, inputs, variation, expected)
        return self._trials[variation]

    def is_constant(self) -> bool:
        """Whether its results are all the same on the usual inputs, which the timed calls get."""
        runner, source, usual = self._runner, self._runner.source, self._usual
        for seed in (2, 3, 4):
            drawn = runner.use(source.draw(seed))[: source.arguments]
            outputs = runner.run(False, [*drawn, *usual.inputs[source.arguments :]])
            if _has_moved(outputs[: self._results], usual.expected):
                return False
        return True

    def _is_weak(self, change: Change) -> bool:
        """Whether a change has an effect, which yet stays near the limit on every kind of input."""
        has_effect = False
        for variation in ["", *TELLING]:
            effect = self._faint_effect(change, variation, has_effect)
            if effect is None:
                return False
            if time.monotonic() > self._deadline:
                return True
            has_effect |= effect
        return has_effect

    def _faint_effect(self, change: Change, variation: str, is_known: bool) -> Optional[bool]:
        """Tells whether a change has any effect, or gives None if that is plain to see."""
        runner, trial = self._runner, self._trial(variation)
        if trial is None or time.monotonic() > self._deadline:
            return False
        try:
            with change(trial) as inputs:
                runner.use(trial.draw)
                if _has_moved(runner.run(False, inputs), trial.expected):
                    return None
                outputs = [] if is_known else runner.run(self._reference.has_float64, inputs)
        except MemoryError:
            raise
        except Exception:  # It cannot do without the value that was changed.
            return None
        return any(
            relative_error(output.values, right.values) > _NO_EFFECT * right.limit / 1e-5
            for output, right in zip(outputs, trial.expected)
            if not (right.is_noise or right.is_random)
        )

    @contextlib.contextmanager
    def _other_input(self, place: int, trial: _Trial) -> Iterator[Inputs]:
        inputs, (values, dtype) = list(trial.inputs), trial.inputs[place]
        runner = self._runner
        if place in runner.source.drawn:
            inputs[place] = runner.use(runner.source.draw(2, trial.variation))[place]
        else:
            inputs[place] = Array(_perturbed(values), dtype)
        yield inputs

    @contextlib.contextmanager
    def _other_weight(self, name: str, trial: _Trial) -> Iterator[Inputs]:
        runner, sides = self._runner, {False, self._reference.has_float64}
        usual, dtype = copy_of(runner.variables()[name].value)

        def assign(stored: Any) -> None:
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
            for (_, leaf), right in zip(leaves, self._usual.expected):
                allowed = right.limit * rms(right.values) * math.sqrt(volume(right.values.shape))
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
