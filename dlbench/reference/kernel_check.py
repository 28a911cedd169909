"""One set of inputs with its right answer, and the judgement of a framework's outputs."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from dlbench.checking.arrays import rms
from dlbench.checking.closeness import Judgement, judge_difference
from dlbench.checking.tolerances import narrow_sum_allowance, tolerance
from dlbench.reference.inputs import draw
from dlbench.specs.kernel import Pick, Spec, all_inputs, output_shapes
from dlbench.specs.options import Shape, spell
from dlbench.specs.tensors import Expected, KernelOutput, Values


@dataclass(frozen=True)
class KernelCheck:
    dtype: str
    values: dict[str, Values]
    expected: dict[str, Expected]
    shapes: dict[str, Shape]
    least_limit: float = 0.0

    def without(self, output: str | None) -> "KernelCheck":
        kept = {name: item for name, item in self.expected.items() if name != output}
        return replace(self, expected=kept)

    def judge(self, outputs: dict[str, KernelOutput]) -> Judgement:
        worst = 0.0
        for name in self.expected:
            judgement = self._judge_one(name, outputs.get(name))
            if judgement.fault:
                return judgement
            worst = max(worst, judgement.error or 0.0)
        return Judgement(worst, None)

    def _judge_one(self, name: str, output: KernelOutput | None) -> Judgement:
        expected, shape = self.expected[name], self.shapes[name]
        if output is None:
            return Judgement(None, f"output {name} is missing")
        if output.shape != shape:
            return Judgement(None, f"{name} has shape {spell(output.shape)}, not {spell(shape)}")
        if not output.finite:
            return Judgement(None, f"{name} holds NaN or infinity")
        size = max(rms(expected.values), expected.scale, np.finfo(np.float32).tiny.item())
        answers = [item for item in (expected.values, expected.alternative) if item is not None]
        difference = min((np.abs(output.values - answer) for answer in answers), key=rms)
        limit = expected.slack * tolerance(self.dtype, expected.terms)
        if expected.narrow_sums:
            limit += narrow_sum_allowance(self.dtype, expected.terms)
        limit = max(limit, self.least_limit)
        error, fault = judge_difference(difference, np.abs(expected.values), limit, size, size)
        return Judgement(error, fault and f"{name} has {fault} in {self.dtype}")


def picker(random: np.random.Generator) -> Pick:
    def pick(size: int, most: int) -> np.ndarray | None:
        if size <= most:
            return None
        if most < 3:
            return np.sort(random.choice(size, most, replace=False))
        # Always the two ends, where blocked kernels handle their remainders.
        inner = 1 + random.choice(size - 2, most - 2, replace=False)
        return np.concatenate([[0], np.sort(inner), [size - 1]])

    return pick


@functools.lru_cache(maxsize=16, typed=True)
def kernel_check(spec: Spec, dtype: str, backward: bool, seed: int, number: int) -> KernelCheck:
    """The `number`-th check of a case. Cached, since every contestant and replicate takes it."""
    random = np.random.default_rng([seed, number])
    values = draw(all_inputs(spec, backward), dtype, random)
    expected = spec.expect(values, backward, picker(random))
    return KernelCheck(dtype, values, expected, output_shapes(spec, backward))
