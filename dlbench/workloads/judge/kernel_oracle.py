"""The oracle of a built-in kernel: its spec's own float64 reference, in this process."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlbench.checking.closeness import Judgement
from dlbench.checking.diagnosis import diagnose
from dlbench.reference.kernel_check import KernelCheck, picker
from dlbench.specs.judge import Slot, Template, TensorPlaceholder, decode, encode, storage
from dlbench.specs.kernel import all_inputs, elements_touched, find_kernel, omitted, output_shapes
from dlbench.specs.options import spell
from dlbench.specs.tensors import Input, KernelOutput, Values, select, volume
from dlbench.specs.variations import least_limit_on, vary
from dlbench.worker.judge.reference_runner import Form
from dlbench.workloads.judge.oracle import CallInputs, ExpectedOutputs, Oracle
from dlbench.workloads.kernel.workload import KernelWorkload

_WHOLE_BELOW_FLOPS, _WHOLE_BELOW_ELEMENTS = 3e9, 1 << 23
_SCALE = 8.0  # The kernels' limits are set for inputs of about 1.


class _KernelOutputs(ExpectedOutputs):
    def __init__(
        self, check: KernelCheck, forms: list[Form], in_place: bool, inputs: list[np.ndarray]
    ) -> None:
        self._check, self.forms, self._inputs = check, forms, inputs
        self.free_slots = frozenset([0] if in_place else [])

    def forms_for(self, outputs: int) -> list[Form]:
        """Code that cannot update its state in place returns it after y."""
        if outputs != len(self.forms):
            return self.forms
        return [form._replace(changed_slot=None) for form in self.forms]

    def judge(self, values: Sequence[np.ndarray | None]) -> Judgement:
        check, outputs = self._check, {}
        for form, given in zip(self.forms, values, strict=True):
            assert given is not None
            part = select(given, check.expected[form.name].selection)
            outputs[form.name] = KernelOutput(part, form.shape, bool(np.isfinite(given).all()))
        error, fault = check.judge(outputs)
        if not fault:
            return Judgement(error, None)
        name = fault.split()[0]
        given, expected = outputs[name].values, check.expected[name].values
        return Judgement(error, diagnose(fault, given, expected, check.dtype, 1.0, self._inputs))


class KernelOracle(Oracle):
    def __init__(self, kernel: KernelWorkload, library: str, max_error: float) -> None:
        self._kernel, self._max_error = kernel, max_error
        spec, job = kernel.spec, kernel.job
        self._inputs, self._seeds = all_inputs(spec, job.backward), list[int]()
        self.slots = [self._slot(name, tensor, library) for name, tensor in self._inputs.items()]
        elements = sum(map(volume, output_shapes(spec, job.backward).values()))
        self.output_bytes = elements * storage(job.storage).itemsize
        self._whole = (
            spec.flops(job.backward) <= _WHOLE_BELOW_FLOPS
            and elements_touched(spec, job) <= _WHOLE_BELOW_ELEMENTS
        )
        listed = ", ".join(
            f"{name} ({spell(tensor.shape)})" for name, tensor in spec.inputs().items()
        )
        self.about = f"A candidate takes {listed}. error is the relative L2 error against float64."
        if not self._whole:
            self.cautions = ["At this size, each check compares another part of the outputs."]

    def _slot(self, name: str, tensor: Input, library: str) -> Slot:
        job = self._kernel.job
        dtype = "int64" if tensor.below else job.storage
        strides = storage(dtype).itemsize * np.cumprod([1, *tensor.shape[:0:-1]], dtype=object)
        learned = job.backward and tensor.learned and f"d{name}" != omitted(self._kernel.spec, job)
        return Slot(name, library, tensor.shape, tuple(strides[::-1]), dtype, learned, name == "dy")

    def draw(self, seeds: list[int], variations: list[str], timeout_s: float) -> list[CallInputs]:
        self._seeds = seeds
        template = Template(
            [TensorPlaceholder(n) for n, slot in enumerate(self.slots) if not slot.upstream], {}
        )
        return [
            CallInputs(template, self._arrays(seed, variation), variation, place)
            for place, (seed, variation) in enumerate(zip(seeds, variations, strict=True))
        ]

    def _arrays(self, seed: int, variation: str) -> list[np.ndarray]:
        """Every value is drawn. Those of `micro` repeat, which a candidate could use."""
        random, arrays = np.random.default_rng(seed), []
        for tensor, slot in zip(self._inputs.values(), self.slots, strict=True):
            if tensor.below:
                arrays.append(random.integers(tensor.below, size=tensor.shape))
                continue
            width = np.float64 if slot.dtype == "float64" else np.float32
            values = tensor.mean + tensor.spread * random.standard_normal(tensor.shape, width)
            if variation:  # Of the first that is no index.
                values, variation = vary(values, variation, _SCALE), ""
            arrays.append(encode(values, slot.dtype))
        return arrays

    def expect(self, inputs: CallInputs, timeout_s: float) -> ExpectedOutputs | None:
        spec, job = self._kernel.spec, self._kernel.job
        arrays = list(map(decode, inputs.arrays, [slot.dtype for slot in self.slots]))
        values = {
            slot.name: Values(array.ravel(), slot.shape)
            for slot, array in zip(self.slots, arrays, strict=True)
        }
        part = picker(np.random.default_rng([self._seeds[inputs.place], 1]))
        expected = spec.expect(
            values, job.backward, (lambda size, most: None) if self._whole else part
        )
        if not all(np.isfinite(output.values).all() for output in expected.values()):
            return None
        shapes, places = output_shapes(spec, job.backward), list(self._inputs)
        check = KernelCheck(job.dtype, values, expected, shapes).without(omitted(spec, job))
        in_place = find_kernel(self._kernel.name).in_place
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
        least = max(self._max_error, least_limit_on(inputs.variation, False))
        return _KernelOutputs(replace(check, least_limit=least), forms, in_place, arrays)
