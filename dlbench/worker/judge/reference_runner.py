"""Calls a reference file on given inputs and state, in its own precision or in float64."""

import contextlib
import copy
import functools
import sys
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from dlbench.checking.arrays import Array, copied, same_bits
from dlbench.checking.reference import Inputs, NamedOutput
from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash, Unsupported
from dlbench.specs.judge import (
    FLOATS,
    LARGE_BYTES,
    Problem,
    Slot,
    decode,
    encode,
    row_major,
    storage,
)
from dlbench.worker.judge.calls import allow_float64_in_jax, binder
from dlbench.worker.judge.casting import cast_variables
from dlbench.worker.judge.drawing import InputSource
from dlbench.worker.judge.float64_parts import PartedRun
from dlbench.worker.judge.input_memory import InputMemory, room_for
from dlbench.worker.judge.oracle import Form, InputDraw
from dlbench.worker.judge.tensors import NotPlain, expose, stored_of
from dlbench.worker.judge.variables import Variable, variables_of
from dlbench.worker.reference_file import ReferenceFile

_WIDER = {**dict.fromkeys(FLOATS, "float64"), "complex64": "complex128"}


def run_reference(problem: Problem) -> ReferenceFile:
    allow_float64_in_jax(False)
    file = ReferenceFile(problem.file.path, problem.assignments, problem.seed, problem.file.text)
    cast_variables(file.module, problem.dtype)
    return file


def _widened(slot: Slot, given: Array) -> Slot:
    dtype, shape = _WIDER.get(slot.dtype, slot.dtype), tuple(given.values.shape)
    if shape != slot.shape:  # It is a part.
        return slot._replace(dtype=dtype, shape=shape, strides=row_major(shape, dtype), offset=0)
    factor = storage(dtype).itemsize // storage(slot.dtype).itemsize
    strides = tuple(factor * stride for stride in slot.strides)
    return slot._replace(dtype=dtype, strides=strides, offset=factor * slot.offset)


def _share_memory(slots: List[Slot]) -> bool:
    return any(slot.block not in (None, place) for place, slot in enumerate(slots))


@contextlib.contextmanager
def _default_types(wide: bool, holds_wide: bool) -> Iterator[None]:
    torch = sys.modules.get("torch")
    usual = torch and torch.get_default_dtype()
    allow_float64_in_jax(wide or holds_wide)
    try:
        if torch and wide:
            torch.set_default_dtype(torch.float64)  # For the tensors that it makes.
        yield
    finally:
        allow_float64_in_jax(False)
        if torch:
            torch.set_default_dtype(usual)


class ReferenceRunner:
    def __init__(self, file: ReferenceFile, source: InputSource, model: Any, device: str) -> None:
        self.file, self.source, self.model, self.device = file, source, model, device
        self.forms: List[Form] = []  # Of the last call in the reference's own precision.
        self.backward = False
        self.last_result: Any = None  # Only if the file has a `check`, which needs its structure.
        self._changed: Set[int] = set()  # The arguments that the reference writes to.
        self._parted = PartedRun(functools.partial(self.run, True))
        self.call_bytes = 0  # Of the inputs and the outputs.
        self.forget_copies()

    @property
    def is_large(self) -> bool:
        return self.call_bytes > LARGE_BYTES

    def forget_copies(self) -> None:
        """Must follow any change of the model's weights, or of the variables that it has."""
        self._models: Dict[bool, Any] = {False: self.model}
        self._variables: Dict[bool, Dict[str, Variable]] = {}

    def _model(self, wide: bool) -> Any:
        if wide not in self._models and self.model is not None:
            from dlbench.frameworks.torch.program import convert_module

            self._models[wide] = copy.deepcopy(self.model)
            convert_module(self._models[wide], self.device, sys.modules["torch"].float64)
        return self._models.get(wide)

    def variables(self, wide: bool = False) -> Dict[str, Variable]:
        if wide not in self._variables:
            self._variables[wide] = variables_of(self.file.module, self._model(wide))
        return self._variables[wide]

    def use(self, draw: InputDraw) -> Inputs:
        """Gives a draw's tensors, and keeps its other arguments for the calls on them."""
        self.template, pairs = draw.template, zip(draw.memory.arrays, self.source.slots)
        return [Array(decode(array, slot.dtype), slot.dtype) for array, slot in pairs]

    def _tensors(
        self, inputs: Inputs, slots: List[Slot], wide: bool
    ) -> Tuple[List[Any], List[Any]]:
        """Gives copies of the inputs, and their values. It also sets the reference's state."""
        given = [a.values if wide else encode(a.values, s.dtype) for a, s in zip(inputs, slots)]
        memory = InputMemory(slots, self.device).fill(given)
        if not wide and (_share_memory(slots) or any(slot.region.repeats for slot in slots)):
            given = list(map(copied, memory.arrays))  # Some values overwrote others.
        tensors = memory.tensors(self.device)
        for slot, tensor in zip(slots, tensors):
            if slot.is_state:
                self.variables(wide)[slot.name].assign(tensor)
        return tensors, given

    def call_with_graph(self, inputs: Inputs) -> Any:
        """Gives the model's result, from which PyTorch can take its weights' gradients."""
        tensors, _ = self._tensors(inputs, self.source.slots, False)
        call = binder(self.model, self.source.slots, (), False)(self.template, tensors)
        with sys.modules["torch"].enable_grad():
            return call()

    def run_in_parts(self, inputs: Inputs) -> Optional[List[NamedOutput]]:
        """Calls a large reference in float64, if its rows seem not to mix."""
        if not self.is_large or _share_memory(self.source.slots):
            return None
        return self._parted.run(inputs, [form.dtype for form in self.forms])

    def run(self, wide: bool, inputs: Inputs) -> List[NamedOutput]:
        """Calls the reference. Its state, and the inputs that it changes, count as outputs."""
        slots, model = self.source.slots, self._model(wide)
        slots = list(map(_widened, slots, inputs)) if wide else slots
        named = model.named_parameters() if model is not None else ()
        weights = {name: weight for name, weight in named if weight.requires_grad}
        with _default_types(wide, any(slot.dtype == "float64" for slot in slots)):
            tensors, given = self._tensors(inputs, slots, wide)
            function = self.file.module.reference if model is None else model
            bind = binder(function, slots, list(weights.values()), self.backward)
            outputs = self._outputs(bind(self.template, tensors)(), tensors, list(weights), wide)
        for place, (slot, before) in enumerate(zip(slots, given)):
            if slot.is_state:
                after, dtype = stored_of(self.variables(wide)[slot.name].value)
                if after.shape != slot.shape:
                    raise Crash(f"{self.file.name}: {slot.name} has changed its shape")
                outputs.append((Form(slot.name, slot.shape, dtype, True, place), after))
                continue
            if slot.library == "jax":
                continue
            if not (wide or same_bits(stored_of(tensors[place])[0], before)):
                self._changed.add(place)
            if place in self._changed:
                after = stored_of(tensors[place])[0]
                outputs.append((Form(slot.name, slot.shape, slot.dtype, True, place), after))
        if not wide:
            self.forms = [form for form, _ in outputs]
            self.call_bytes = room_for(slots) + sum(form.size_bytes for form in self.forms)
        tensors.clear()  # That makes room for the copies, which a later call cannot overwrite.
        return [
            NamedOutput(form.name, form.dtype, form.shape, decode(copied(array), form.dtype))
            for form, array in outputs
        ]

    def _outputs(
        self, result: Any, tensors: List[Any], weights: List[str], wide: bool
    ) -> List[Tuple[Form, Any]]:
        result, gradients = result if self.backward else (result, ())
        if not wide and self.file.function("check"):
            self.last_result = result
        learned = [slot.name for slot in self.source.slots if slot.learned] + weights
        named = [(f"the gradient of {name}", tensor) for name, tensor in zip(learned, gradients)]
        inputs, outputs = [expose(tensor) for tensor in tensors], []
        leaves = list(leaves_of(result, False))
        for place, (name, leaf) in enumerate([*leaves, *named]):
            try:
                (region, _held), (array, dtype) = expose(leaf), stored_of(leaf)
            except NotPlain as error:
                raise Unsupported(f"{self.file.name}: {name} is {error}") from None
            is_view = region.repeats or any(region.overlaps(given) for given, _ in inputs)
            same = (n for n, (given, _) in enumerate(inputs) if given.bounds == region.bounds)
            may_be_view = is_view or place >= len(leaves)
            outputs.append(
                (Form(name, region.shape, dtype, may_be_view, None, next(same, None)), array)
            )
        return outputs
