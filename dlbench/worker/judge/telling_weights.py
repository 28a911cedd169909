"""Draws values for a reference's weights and constant inputs, such that ignoring one shows.

A new LayerNorm is the identity, and the input of a deep, new network fades before its output.
"""

import math
import operator
import time
from typing import Dict, List, NamedTuple, Optional

import numpy as np

from dlbench.checking.arrays import on_host, rms
from dlbench.checking.reference import Reference
from dlbench.specs.judge import decode, encode
from dlbench.worker.judge.calls import is_float
from dlbench.worker.judge.drawing import is_uniform
from dlbench.worker.judge.input_memory import as_tensor
from dlbench.worker.judge.reference_runner import ReferenceRunner
from dlbench.worker.judge.sensitivity import Sensitivity
from dlbench.worker.judge.tensors import copy_of, expose

_RELU_GAIN = 6**0.5  # With it, PyTorch's usual matrices keep a signal's size through a ReLU.
_FAINT, _FAINT_SCALE = 1e-3, 0.05
_SMALL_VARIANCE = 0.01  # Beside it, a normalisation's epsilon shows.
_BOOSTS = (30.0, 1000.0)
_PATIENCE_S, _PATIENCE_CALLS = 30.0, 60
_LIMIT_GROWTH, _HARMLESS_LIMIT = 10, 2e-4  # New values must not make rounding much worse.


class _Plan(NamedTuple):
    is_bold: bool  # Some scales are large or negative.
    gain: float  # For matrices.
    boosts: Dict[str, float] = {}  # noqa: RUF012


_PLANS = [
    _Plan(True, 1.0),
    _Plan(False, 1.0),
    _Plan(False, _RELU_GAIN),
    _Plan(False, 0.25),
    _Plan(False, 8.0),
]


class Outcome(NamedTuple):
    changed: List[str]  # The weights and inputs that have new values.
    weak: List[str]  # Those that a candidate could still ignore unseen.
    is_constant: bool

    @property
    def flaws(self) -> float:
        return float("inf") if self.is_constant else len(self.weak)


def _redrawn(uniform: np.ndarray, is_bold: bool, random: np.random.Generator) -> np.ndarray:
    shape, size = uniform.shape, uniform.size
    if not uniform.flat[0]:
        terms = size // len(uniform) if uniform.ndim > 1 else 1
        values = random.uniform(0.2, 0.8, size) / np.sqrt(terms)
        signs = random.choice([-1, 1], size) if is_bold or terms > 1 else 1
        return np.asarray(values * signs).reshape(shape)
    factors = 1 + random.uniform(0.1, 0.5, size) * random.choice([-1, 1], size)
    if is_bold and size > 1:
        places, count = random.permutation(size), max(1, size // 16)
        factors[places[:count]] *= 5  # Past the 6 of a ReLU6.
        factors[places[count : 2 * count]] *= -1
    return np.asarray(uniform * factors.reshape(shape))


def _is_faint(values: np.ndarray) -> bool:
    """Whether a parameter is so small, as a LayerScale is, that it hides what it multiplies."""
    return bool(values.size) and rms(values) < (_FAINT_SCALE if is_uniform(values) else _FAINT)


def _is_neutral(values: np.ndarray) -> bool:
    return is_uniform(values) and values.flat[0] in (0, 1)


class WeightSearch:
    def __init__(self, runner: ReferenceRunner, reference: Reference, call_s: float) -> None:
        self._runner, self._reference, source = runner, reference, runner.source
        self._deadline = time.monotonic() + _PATIENCE_S + _PATIENCE_CALLS * call_s
        saved = runner.model.state_dict() if runner.model is not None else {}
        state, variables = {slot.name for slot in source.slots if slot.is_state}, runner.variables()
        by_tensor = {id(variables[name].value): name for name in saved if name in variables}
        names = [n for n in by_tensor.values() if n not in state and is_float(variables[n].value)]
        self._first = {name: decode(*copy_of(variables[name].value)) for name in names}
        self._parameters = {name for name in names if variables[name].role == "parameter"}
        self._dull = [  # These get new values.
            name
            for name, values in self._first.items()
            if _is_neutral(values)
            or (name in self._parameters and (is_uniform(values) or _is_faint(values)))
        ]
        self._inputs = list(filter(self._may_replace, source.constants))

    def _may_replace(self, place: int) -> bool:
        source = self._runner.source
        if not is_uniform(source.constants[place]):
            return False
        values = on_host(source.constants[place])
        if not _is_neutral(values):
            return False
        source.replaced = {place: _redrawn(values, False, self._random())}
        is_accepted = source.accepts(source.draw(1))
        source.replaced = {}
        return is_accepted

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._runner.file.seed)

    def _apply(self, plan: Optional[_Plan]) -> List[str]:
        """Sets the weights, to their first values if there is no plan, and names the new ones."""
        runner, random, changed = self._runner, self._random(), []
        for name, first in self._first.items():
            values, variable = first, runner.variables()[name]
            if plan and name in self._dull:
                is_variance = name not in self._parameters and first.flat[0] != 0
                start = np.zeros_like(first) if _is_faint(first) else first
                values = _redrawn(start, plan.is_bold and not is_variance, random)
                if plan.is_bold and is_variance:
                    values.flat[1::8] *= _SMALL_VARIANCE
            is_matrix = name in self._parameters and sum(size > 1 for size in first.shape) > 1
            factor = plan.boosts.get(name, 1) * (plan.gain if is_matrix else 1) if plan else 1
            changed += [name] if factor != 1 or values is not first else []
            dtype = expose(variable.value)[0].dtype
            variable.assign(as_tensor(encode(values * factor, dtype), dtype, "torch", "cpu"))
        source = runner.source
        for is_bold in (plan.is_bold, False) if plan else ():
            source.replaced = {
                n: _redrawn(on_host(source.constants[n]), is_bold, random) for n in self._inputs
            }
            if not source.replaced or source.accepts(source.draw(1)):
                break
        else:
            source.replaced = {}
        runner.forget_copies()
        return changed + [source.slots[place].name for place in source.replaced]

    def _try(self, plan: _Plan, usual: Sensitivity) -> Optional[Outcome]:
        """Gives None if the new values are outside the reference's domain, or ill-conditioned."""
        changed = self._apply(plan)
        if changed:
            usual.free_memory()
        try:
            found = Sensitivity(self._runner, self._reference, self._deadline) if changed else usual
        except MemoryError:
            raise
        except Exception:  # The user's code can raise anything.
            return None
        is_lost = any(map(operator.lt, found.finite_shares, usual.finite_shares))
        limits = [max(_LIMIT_GROWTH * limit, _HARMLESS_LIMIT) for limit in usual.limits]
        if is_lost or any(map(operator.gt, found.limits, limits)):
            return None
        if all(limit == math.inf for limit in found.limits):  # All outputs are random.
            return Outcome(changed, [], False)
        if found.is_constant():
            return Outcome(changed, [], True)
        return Outcome(changed, found.weak_inputs() + found.weak_weights(list(self._first)), False)

    def run(self) -> Outcome:
        """Leaves the reference with the values that tell most."""
        usual, slots = (
            Sensitivity(self._runner, self._reference, self._deadline),
            self._runner.source.slots,
        )
        neutral = [*self._dull, *(slots[place].name for place in self._inputs)]
        plans = [plan for plan in _PLANS if neutral or not plan.is_bold]
        plans = [plan for plan in plans if self._parameters or plan.gain == 1]
        best: Optional[Outcome] = None
        chosen = tried = None
        for number in range(len(plans) + len(_BOOSTS)):
            if number < len(plans):
                tried = plans[number]
            elif chosen and best and set(best.weak) & set(self._first):
                more = dict.fromkeys(best.weak, _BOOSTS[number - len(plans)])
                tried = chosen._replace(boosts={**chosen.boosts, **more})
            else:
                break
            outcome = self._try(tried, usual)
            if outcome and (best is None or outcome.flaws < best.flaws):
                best, chosen = outcome, tried
            if best and (not best.flaws or time.monotonic() > self._deadline):
                break
        if chosen is not tried:
            self._apply(chosen)
        return best or Outcome([], neutral, False)
