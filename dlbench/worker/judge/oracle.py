"""Studies a reference file in a worker that no candidate shares, draws inputs and answers them."""

import functools
import time
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.reference import ExpectedOutput, Reference, some_names
from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash
from dlbench.frameworks.backend import Backend
from dlbench.specs.judge import FLOATS, Problem, Region, Slot, Template, storage
from dlbench.specs.tensors import volume
from dlbench.worker.judge.casting import cast_model
from dlbench.worker.judge.drawing import InputDraw, InputSource
from dlbench.worker.judge.own_check import run_check
from dlbench.worker.judge.reference_runner import Form, ReferenceRunner, run_reference
from dlbench.worker.judge.state import follow_state
from dlbench.worker.judge.telling_weights import Outcome, WeightSearch

_CONSTANT = (
    "the reference's output does not change from call to call, so no candidate can be told from a "
    "constant"
)
_WEAK = "{} changed the reference's output by too little to tell whether a candidate uses it"


class ProblemStudy(NamedTuple):
    slots: List[Slot]
    call_s: float
    has_float64: bool
    rescales_inputs: bool  # get_inputs() always gives the same values.
    doubt: str
    output_elements: int
    output_bytes: int
    weights: int
    redrawn: Sequence[str]  # The weights and constant inputs that have new values.
    variations: Sequence[str]
    checked_by_file: int  # How many of the outputs its own `check` decides on.
    is_random: bool
    states: int  # A draw starts from the state that its seed, modulo this, names.


Answers = List[Tuple[Form, ExpectedOutput]]  # With a Region in the place of each array.


class ProblemOracle:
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
        self._draws: List[InputDraw] = []
        self._held: List[ExpectedOutput] = []  # What the last reply points to.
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
        return Reference(run, run_in_float64, first, classify, self._problem.max_error)

    def _study(self) -> ProblemStudy:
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
        [expected] = reference.expect([runner.use(source.draw(1))])
        checked = len(list(leaves_of(runner.last_result, False)))
        is_random = any(right.is_random for right in expected[checked:])
        return ProblemStudy(
            source.slots,
            call_s,
            reference.has_float64,
            source.rescales,
            self._doubt(outcome, checked, is_random),
            sum(output.values.size for output in expected),
            sum(volume(form.shape) * storage(form.dtype).itemsize for form in runner.forms),
            0 if runner.model is None else sum(w.numel() for w in runner.model.parameters()),
            outcome.changed,
            source.variations,
            checked,
            is_random,
            len(source.states),
        )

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

    def draw(self, seeds: List[int], variations: List[str]) -> List[Tuple[Template, List[Region]]]:
        """Draws one set of inputs for each seed, in place of the previous sets."""
        self._draws.clear()
        self._draws += map(self._source.draw, seeds, variations)
        return [(draw.template, list(map(Region.of, draw.arrays))) for draw in self._draws]

    def answer(self, place: int, with_slack: bool) -> Optional[Answers]:
        """Gives None for inputs that the file does not accept."""
        if not self._draws[place].is_accepted:
            return None
        self._held = []
        [self._held] = self._reference.expect([self._runner.use(self._draws[place])], with_slack)
        return [
            (form, right._replace(values=Region.of(right.values), slack=_region_of(right.slack)))
            for form, right in zip(self._runner.forms, self._held)
        ]

    def check(self, place: int, values: Sequence[np.ndarray]) -> Optional[str]:
        return run_check(self._runner, self._draws[place], values)


def _region_of(array: Optional[np.ndarray]) -> Optional[Region]:
    return None if array is None else Region.of(array)
