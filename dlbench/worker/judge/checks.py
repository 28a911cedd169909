"""Holds one captured call to its expected outputs. A fault begins with the name of the check."""

from typing import Any, List, NamedTuple, Optional, Sequence

from dlbench.checking.arrays import same_bits
from dlbench.checking.closeness import Judgement
from dlbench.specs.judge import Region, decode
from dlbench.specs.options import spell
from dlbench.worker.judge.oracle import ExpectedOutputs, Form


class Captured(NamedTuple):
    region: Region  # In its row's process.
    stored: Any

    @property
    def values(self) -> Any:
        return decode(self.stored, self.region.dtype)


class Capture(NamedTuple):
    """A row's tensors, as its call returned."""

    outputs: List[Captured]
    inputs: List[Captured]


def _form_fault(
    output: Captured, form: Form, inputs: Sequence[Captured], is_route: bool
) -> Optional[str]:
    region = output.region
    is_scalar = output.stored.ndim == 0 and form.shape == (1,) and form.name == "y"
    if region.shape != form.shape and not is_scalar:
        shapes = [spell(shape) or "a scalar" for shape in (region.shape, form.shape)]
        return f"shape: {form.name} is {shapes[0]} instead of {shapes[1]}"
    if is_route:  # A framework's route may keep its statistics wider, or fetch a copy.
        return None
    if region.dtype != form.dtype:
        return f"dtype: {form.name} is {region.dtype} instead of {form.dtype}"
    if not form.may_be_view and (region.repeats or any(region.overlaps(i.region) for i in inputs)):
        return f"type: {form.name} is a view or a broadcast, where the reference fills a new tensor"
    return None


def check_call(
    capture: Capture,
    inputs: Sequence[Any],
    expected: ExpectedOutputs,
    names: Sequence[str],
    is_route: bool,
) -> Judgement:
    """Checks a call on `inputs`, which have `names`. Of a built-in route, only values can fail."""
    forms = expected.forms_for(len(capture.outputs))
    returned = [form for form in forms if form.changed_slot is None]
    if len(capture.outputs) != len(returned):
        counts = f"{len(capture.outputs)} tensors instead of {len(returned)}"
        return Judgement(None, f"shape: it returns {counts}")
    for output, form in zip(capture.outputs, returned):
        fault = _form_fault(output, form, capture.inputs, is_route)
        if fault:
            return Judgement(None, fault)
    pairs = enumerate(zip(capture.inputs, inputs))
    changed = {slot for slot, (after, before) in pairs if not same_bits(after.stored, before)}
    allowed = expected.free_slots | {form.changed_slot for form in expected.forms}
    if not is_route and changed - allowed:
        name = names[min(changed - allowed)]
        return Judgement(None, f"inputs: it changes {name}, and the reference does not")
    outputs, values = iter(capture.outputs), []
    for form in forms:
        slot = form.changed_slot
        if slot is None:
            values.append(next(outputs).values.reshape(form.shape))
        else:
            is_left = slot in expected.optional_slots - changed
            values.append(None if is_left else capture.inputs[slot].values)
    judgement = expected.judge(values)
    left = [f.name for f in forms if f.changed_slot is not None and f.changed_slot not in changed]
    name = next((n for n in left if (judgement.fault or "").startswith(f"values: {n} has")), "")
    if name:
        advice = "if that is not part of the problem, have the reference change a copy"
        return Judgement(None, f"inputs: the reference updates {name}, and it does not; {advice}")
    return judgement
