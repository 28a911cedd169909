"""The oracle of a reference file: it studies the file, draws its inputs and answers them."""

import functools
import math
import time
from typing import Any, List, Optional

from dlbench.checking.arrays import is_finite
from dlbench.checking.reference import Reference, some_names
from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash
from dlbench.frameworks.backend import Backend
from dlbench.specs.judge import FLOATS, Problem, padded
from dlbench.specs.options import spell
from dlbench.worker.judge.casting import cast_model
from dlbench.worker.judge.drawing import InputSource
from dlbench.worker.judge.file_answers import FileAnswers
from dlbench.worker.judge.oracle import ExpectedOutputs, InputDraw, Oracle, Study
from dlbench.worker.judge.own_check import run_check
from dlbench.worker.judge.reference_runner import ReferenceRunner, run_reference
from dlbench.worker.judge.state import follow_state
from dlbench.worker.judge.telling_weights import Outcome, WeightSearch

_CONSTANT = (
    "the reference's output does not change from call to call, so no candidate can be told from a "
    "constant"
)
_WEAK = "{} changed the reference's output by too little to tell whether a candidate uses it"
_DOMAIN_ADVICE = (
    "; dlbench made those inputs, and accepts(*inputs) in the reference can rule them out"
)


class FileOracle(Oracle):
    def __init__(self, backend: Backend, problem: Problem) -> None:
        self._problem, self._backend, device = problem, backend, backend.setup.device
        file, model = run_reference(problem), None
        self._source = InputSource(file, device, problem.dtype)
        if file.has_model:
            from dlbench.worker.judge import weights

            construction = weights.Construction()
            with construction.following():
                model = file.build()
            addresses = weights.addresses_of(model)
            constructed = weights.as_constructed(
                cast_model(model, device, problem.dtype), addresses
            )
        self._runner = ReferenceRunner(file, self._source, model, device)
        self.study = self._study()
        if file.has_model:
            names = [slot.name for slot in self._source.slots if slot.is_state]
            saved = weights.describe_weights(model, constructed, names, construction)
            saved.save(problem.weights_path)

    def _call(self, seed: int) -> List[Any]:
        return self._runner.run(False, self._runner.use(self._source.draw(seed)))

    def _new_reference(self) -> Reference:
        run, run_in_float64 = (functools.partial(self._runner.run, wide) for wide in (False, True))
        first, classify = self._runner.use(self._source.draw(1)), self._backend.classify
        max_error, in_parts = self._problem.max_error, self._runner.run_in_parts
        return Reference(run, run_in_float64, first, classify, max_error, run_in_parts=in_parts)

    def _study(self) -> Study:
        runner, source, name = self._runner, self._source, self._runner.file.name
        if not source.accepts(source.draw(0)):
            raise Crash(f"{name}: accepts() refuses the inputs of get_inputs()")
        self._call(0)  # It also sizes lazy layers.
        runner.forget_copies()
        follow_state(runner, self._problem.seed)
        if not runner.forms:
            raise Crash(f"{name}: the reference returns no tensor, and changes none")
        began, reference = time.monotonic(), self._new_reference()
        call_s = (time.monotonic() - began) / 2
        outcome = WeightSearch(runner, reference, call_s).run()
        if self._problem.backward:
            returned = [form for form in runner.forms if form.changed_slot is None]
            source.add_gradients([(f.shape, f.dtype) for f in returned if f.dtype in FLOATS])
            runner.backward = True
            began, reference = time.monotonic(), self._new_reference()
            call_s = (time.monotonic() - began) / 2
        self._reference = reference
        limits = [right.limit for right in reference.expect([runner.use(source.draw(1))])[0]]
        self._checked = checked = len(list(leaves_of(runner.last_result, False)))
        is_random = math.inf in limits[checked:]
        weights = 0 if runner.model is None else sum(w.numel() for w in runner.model.parameters())
        return Study(
            slots=source.slots,
            output_bytes=sum(padded(f.size_bytes) for f in runner.forms if f.changed_slot is None),
            about=self._about(weights),
            variations=source.variations,
            cautions=self._cautions(outcome),
            doubt=self._doubt(outcome, checked, is_random),
            domain_advice=_DOMAIN_ADVICE,
            call_s=call_s,
            weights=weights,
            is_random=is_random,
            states=len(source.states),
        )

    def _about(self, weights: int) -> str:
        slots = [slot for slot in self._source.slots if not (slot.upstream or slot.is_state)]
        inputs = [f"{slot.name} ({spell(slot.shape) or 'scalar'} {slot.dtype})" for slot in slots]
        has_float64 = self._reference.has_float64
        against = "float64" if has_float64 else "its own precision, since float64 fails"
        state = some_names([slot.name for slot in self._source.slots if slot.is_state])
        return (
            f"The reference has the inputs {', '.join(inputs) or 'none'}"
            + (f" and {weights:,} weights. " if weights else ". ")
            + (f"Its state, {state}, is set before each call and checked after. " if state else "")
            + (
                "Its own check() decides on each result."
                if self._checked
                else f"error is the relative L2 error against it in {against}."
            )
        )

    def _cautions(self, outcome: Outcome) -> List[str]:
        cautions = []
        if self._source.rescales:
            cautions.append(
                "get_inputs() always gives the same values, so each was multiplied by a new random "
                "factor between 0.5 and 1."
            )
        if outcome.changed:
            cautions.append(
                f"All rows got new values for {some_names(outcome.changed)}, since the file's own "
                "would let a mistake go unseen."
            )
        return cautions

    def _doubt(self, outcome: Outcome, checked: int, is_random: bool) -> str:
        if is_random:
            return f"{self._reference.doubt}; if that is dropout, call self.eval() in its __init__"
        if self._reference.doubt and not self._reference.is_random:
            return self._reference.doubt
        if checked and not self._check_can_fail(checked):
            return "the reference's check() also passes a result of other inputs"
        if outcome.is_constant or self._source.is_fixed:
            return _CONSTANT
        return _WEAK.format(some_names(outcome.weak)) if outcome.weak else ""

    def _check_can_fail(self, outputs: int) -> bool:
        draw = self._source.draw(1)
        calls = [self._runner.run(False, self._runner.use(draw)), *map(self._call, (2, 3, 4))]
        right, *others = ([output.values for output in call[:outputs]] for call in calls)
        fault = run_check(self._runner, draw, right)
        if fault:
            raise Crash(f"{self._runner.file.name}: on the reference's own result, check() {fault}")
        return any(run_check(self._runner, draw, wrong) for wrong in others)

    def draw(self, seed: int, variation: str) -> InputDraw:
        return self._source.draw(seed, variation)._replace(variation=variation)

    def expect(self, draw: InputDraw, with_error: bool = False) -> Optional[ExpectedOutputs]:
        if not draw.is_accepted:
            return None
        answers = FileAnswers(self._runner, self._reference, draw, self._checked, with_error)
        is_lost = draw.variation and not all(is_finite(right.values) for right in answers.expected)
        return None if is_lost else answers
