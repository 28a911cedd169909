"""Runs a reference file in a worker that no candidate shares: draws inputs, and answers them."""

import copy
import functools
import sys
import time
from typing import Any, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from dlbench.checking.arrays import Array
from dlbench.checking.reference import ExpectedOutput, Inputs, NamedOutput, Reference, outputs_apart
from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.specs.judge import FLOATS, Problem, Region, Slot, Template, decode, encode
from dlbench.worker.judge import models
from dlbench.worker.judge.calls import allow_float64_in_jax, binder
from dlbench.worker.judge.drawing import InputDraw, InputSource
from dlbench.worker.judge.tensors import NotPlain, copy_of, expose, tensors_over

_WIDER = {**dict.fromkeys(FLOATS, "float64"), "complex64": "complex128"}
_CONSTANT = (
    "the reference's output does not change from call to call, so no candidate can be told from a "
    "constant"
)


class Form(NamedTuple):
    """The shape and type of one of the reference's outputs, or of an input that it changes."""

    name: str
    shape: Tuple[int, ...]
    dtype: str
    may_be_view: bool = False  # Of an input, or a broadcast.
    changed_slot: Optional[int] = None


class ProblemStudy(NamedTuple):
    slots: List[Slot]
    call_s: float
    has_float64: bool
    rescales_inputs: bool  # get_inputs() always gives the same values.
    doubt: str
    output_elements: int
    weights: int
    untested_weights: Sequence[str]


Answers = List[Tuple[Form, ExpectedOutput]]  # With a Region in the place of each array.


class ReferenceRunner:
    def __init__(self, backend: Backend, problem: Problem) -> None:
        self._problem, self._device = problem, backend.setup.device
        file = models.run_reference(problem)
        self._name, self._source = file.name, InputSource(file)
        self._model = file.build().to(self._device) if file.has_model else None
        self._functions = {False: self._model if file.has_model else file.module.reference}
        self._draws: List[InputDraw] = []
        self._held: List[ExpectedOutput] = []  # What the last reply points to.
        self._forms: List[Form] = []  # Of the last call in the reference's own precision.
        self._backward = False  # Until the outputs' shapes are known.
        self._changed: Set[int] = set()  # The slots that the reference writes to.
        self.study = self._study(backend)

    def _study(self, backend: Backend) -> ProblemStudy:
        source, model = self._source, self._model
        if not self._run(False, self._use(source.draw(0))):  # It also sizes lazy layers.
            raise Crash(f"{self._name}: the reference returns no tensor, and changes none")
        if model is not None:
            models.save_weights(model, self._problem.weights_path)
        if self._problem.backward:
            returned = [form for form in self._forms if form.changed_slot is None]
            source.add_gradients([(f.shape, f.dtype) for f in returned if f.dtype in FLOATS])
            self._backward = True
        run, run_in_float64 = (functools.partial(self._run, wide) for wide in (False, True))
        first, began = self._use(source.draw(1)), time.monotonic()
        reference = Reference(run, run_in_float64, first, backend.classify, self._problem.max_error)
        self._reference, call_s = reference, (time.monotonic() - began) / 2
        [one], [other] = (reference.expect([self._use(source.draw(seed))]) for seed in (1, 2))
        is_constant = all(one[place].is_noise for place in outputs_apart(one, other))
        advice = "; if that is dropout, call self.eval() in its __init__"
        doubt = reference.doubt + advice if reference.is_random else reference.doubt
        return ProblemStudy(
            source.slots,
            call_s,
            reference.has_float64,
            source.rescales,
            doubt or (_CONSTANT if is_constant or source.is_fixed else ""),
            sum(output.values.size for output in one),
            0 if model is None else sum(weight.numel() for weight in model.parameters()),
            () if model is None else models.untested_weights(model),
        )

    def _use(self, draw: InputDraw) -> Inputs:
        """Gives a draw's tensors, and keeps its other arguments for the calls on them."""
        self._template, pairs = draw.template, zip(draw.arrays, self._source.slots)
        return [Array(decode(array, slot.dtype), slot.dtype) for array, slot in pairs]

    def _function(self, wide: bool) -> Any:
        if wide not in self._functions and self._model is not None:
            from dlbench.frameworks.torch.program import convert_module

            self._functions[wide] = copy.deepcopy(self._model)
            convert_module(self._functions[wide], self._device, sys.modules["torch"].float64)
        return self._functions.get(wide, self._functions[False])

    def _run(self, wide: bool, inputs: Inputs) -> List[NamedOutput]:
        """Calls the reference on copies of the inputs. Those that it changes count as outputs."""
        slots, function = self._source.slots, self._function(wide)
        slots = [s._replace(dtype=_WIDER.get(s.dtype, s.dtype)) if wide else s for s in slots]
        given = [encode(array.values, slot.dtype) for array, slot in zip(inputs, slots)]
        weights = models.learned_weights(function) if self._model is not None else {}
        torch, holds_wide = sys.modules.get("torch"), any(s.dtype == "float64" for s in slots)
        usual = torch and torch.get_default_dtype()
        allow_float64_in_jax(wide or holds_wide)
        try:
            if torch and wide:
                torch.set_default_dtype(torch.float64)  # For the tensors that it makes.
            tensors = tensors_over([array.copy("K") for array in given], slots, self._device)
            bind = binder(function, slots, list(weights.values()), self._backward)
            outputs = self._outputs(bind(self._template, tensors)(), tensors, list(weights))
        finally:
            allow_float64_in_jax(False)
            if torch:
                torch.set_default_dtype(usual)
        for place, (slot, tensor, before) in enumerate(zip(slots, tensors, given)):
            after = before if slot.library == "jax" else copy_of(tensor)[0]
            if not wide and after.tobytes() != before.tobytes():
                self._changed.add(place)
            if place in self._changed:
                outputs.append((Form(slot.name, after.shape, slot.dtype, True, place), after))
        if not wide:
            self._forms = [form for form, _ in outputs]
        return [NamedOutput(f.name, f.dtype, f.shape, decode(a, f.dtype)) for f, a in outputs]

    def _outputs(
        self, result: Any, tensors: List[Any], weights: List[str]
    ) -> List[Tuple[Form, np.ndarray]]:
        result, gradients = result if self._backward else (result, ())
        learned = [slot.name for slot in self._source.slots if slot.learned] + weights
        named = [(f"the gradient of {name}", tensor) for name, tensor in zip(learned, gradients)]
        inputs, outputs = [expose(tensor) for tensor in tensors], []
        leaves = list(leaves_of(result, False))
        for place, (name, leaf) in enumerate([*leaves, *named]):
            try:
                (region, _held), (array, dtype) = expose(leaf), copy_of(leaf)
            except NotPlain as error:
                raise Unsupported(f"{self._name}: {name} is {error}") from None
            is_view = region.repeats or any(region.overlaps(given) for given, _ in inputs)
            outputs.append((Form(name, array.shape, dtype, is_view or place >= len(leaves)), array))
        return outputs

    def draw(self, seeds: List[int], variations: List[str]) -> List[Tuple[Template, List[Region]]]:
        """Draws one set of inputs for each seed, in place of the previous sets."""
        self._draws.clear()
        self._draws += map(self._source.draw, seeds, variations)
        return [(draw.template, list(map(Region.of, draw.arrays))) for draw in self._draws]

    def answer(self, place: int, with_slack: bool) -> Answers:
        self._held = []
        [self._held] = self._reference.expect([self._use(self._draws[place])], with_slack)
        return [
            (form, right._replace(values=Region.of(right.values), slack=_region_of(right.slack)))
            for form, right in zip(self._forms, self._held)
        ]


def _region_of(array: Optional[np.ndarray]) -> Optional[Region]:
    return None if array is None else Region.of(array)
