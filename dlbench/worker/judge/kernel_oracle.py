"""The oracle of a built-in kernel, whose answers are its spec's: in float64, on the host."""

from typing import Any, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.checking.arrays import is_finite, on_host
from dlbench.checking.closeness import Judgement
from dlbench.checking.diagnosis import diagnose
from dlbench.checking.kernels import KernelCheck, picker
from dlbench.checking.noise import Noise
from dlbench.checking.variations import VARIATIONS, least_limit_on, vary
from dlbench.specs.judge import (
    Slot,
    Template,
    TensorPlaceholder,
    decode,
    encode,
    padded,
    row_major,
    storage,
)
from dlbench.specs.kernel import Spec, all_inputs, elements_touched, omitted, output_shapes
from dlbench.specs.options import spell
from dlbench.specs.settings import KernelJob
from dlbench.specs.tensors import Input, KernelOutput, Values, select, volume
from dlbench.worker.judge.input_memory import InputMemory
from dlbench.worker.judge.oracle import ExpectedOutputs, Form, InputDraw, Oracle, Study

_WHOLE_BELOW_FLOPS, _WHOLE_BELOW_ELEMENTS = 3e9, 1 << 23
_SCALE = 8.0  # The kernels' limits are set for inputs of about 1.


class KernelProblem(NamedTuple):
    spec: Spec
    job: KernelJob
    in_place: bool  # A candidate may write its output over its first input.
    library: str  # Of the candidates' tensors.
    max_error: float


class _KernelOutputs(ExpectedOutputs):
    def __init__(
        self, check: KernelCheck, forms: List[Form], in_place: bool, inputs: List[np.ndarray]
    ) -> None:
        self._check, self.forms, self._inputs = check, forms, inputs
        self.free_slots = frozenset([0] if in_place else [])

    def forms_for(self, outputs: int) -> List[Form]:
        """Code that cannot update its state in place returns it after y."""
        if outputs != len(self.forms):
            return self.forms
        return [form._replace(changed_slot=None) for form in self.forms]

    def judge(self, values: Sequence[Any]) -> Judgement:
        check, outputs = self._check, {}
        for form, given in zip(self.forms, values):
            part = on_host(select(given, check.expected[form.name].selection))
            outputs[form.name] = KernelOutput(part, form.shape, is_finite(given))
        error, fault = check.judge(outputs)
        if not fault:
            return Judgement(error, None)
        name = fault.split()[0]
        given, expected = outputs[name].values, check.expected[name].values
        return Judgement(error, diagnose(fault, given, expected, check.dtype, 1.0, self._inputs))


class KernelOracle(Oracle):
    def __init__(self, problem: KernelProblem, device: str) -> None:
        self._problem, self._device, spec, job = problem, device, problem.spec, problem.job
        self._inputs = all_inputs(spec, job.backward)
        self._slots = [self._slot(name, tensor) for name, tensor in self._inputs.items()]
        self._whole = (
            spec.flops(job.backward) <= _WHOLE_BELOW_FLOPS
            and elements_touched(spec, job) <= _WHOLE_BELOW_ELEMENTS
        )
        item_bytes = max(4, storage(job.storage).itemsize)  # A route may give wider values.
        sizes = [item_bytes * volume(shape) for shape in output_shapes(spec, job.backward).values()]
        listed = ", ".join(f"{name} ({spell(t.shape)})" for name, t in spec.inputs().items())
        in_part = "At this size, each check compares another part of the outputs."
        self.study = Study(
            slots=self._slots,
            output_bytes=sum(map(padded, sizes)),
            about=f"A candidate takes {listed}. error is the relative L2 error against float64.",
            variations=list(VARIATIONS),
            cautions=[] if self._whole else [in_part],
        )

    def _slot(self, name: str, tensor: Input) -> Slot:
        spec, job = self._problem.spec, self._problem.job
        dtype = "int64" if tensor.below else job.storage
        learned = job.backward and tensor.learned and f"d{name}" != omitted(spec, job)
        strides = row_major(tensor.shape, dtype)
        return Slot(
            name, self._problem.library, tensor.shape, strides, dtype, learned, name == "dy"
        )

    def draw(self, seed: int, variation: str) -> InputDraw:
        """Every value is drawn. Those of `micro` repeat, which a candidate could use."""
        noise, memory, left = Noise(seed), InputMemory(self._slots, self._device), variation
        for tensor, slot, array in zip(self._inputs.values(), self._slots, memory.arrays):
            if tensor.below:
                array[...] = noise.integers(array, 0, tensor.below)
                continue
            values = noise.normal(array)
            if (tensor.mean, tensor.spread) != (0, 1):
                values = tensor.mean + tensor.spread * values
            if left:  # Of the first that is no index.
                values, left = vary(values, left, _SCALE), ""
            array[...] = encode(values, slot.dtype)
        given = [TensorPlaceholder(n) for n, slot in enumerate(self._slots) if not slot.upstream]
        return InputDraw(Template(given, {}), memory, True, variation)

    def expect(self, draw: InputDraw, with_error: bool = False) -> Optional[ExpectedOutputs]:
        spec, job, in_place, _, max_error = self._problem
        pairs = zip(draw.memory.arrays, self._slots)
        arrays = [on_host(decode(array, slot.dtype)) for array, slot in pairs]
        values = {s.name: Values(a.ravel(), s.shape) for s, a in zip(self._slots, arrays)}
        part = picker(np.random.default_rng())
        expected = spec.expect(
            values, job.backward, (lambda size, most: None) if self._whole else part
        )
        if not all(np.isfinite(output.values).all() for output in expected.values()):
            return None
        shapes, places = output_shapes(spec, job.backward), list(self._inputs)
        check = KernelCheck(job.dtype, values, expected, shapes).without(omitted(spec, job))
        forms = [
            Form(
                name,
                shapes[name],
                job.storage,
                may_be_view=name != "y" or in_place,
                changed_slot=places.index(name) if name in places else None,
            )
            for name in sorted(shapes, key=lambda name: name != "y" and name not in places)
            if name in check.expected
        ]
        least = max(max_error, least_limit_on(draw.variation, False))
        return _KernelOutputs(check._replace(least_limit=least), forms, in_place, arrays)
