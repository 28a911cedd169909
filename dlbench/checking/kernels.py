"""A built-in kernel's inputs with their right answer, and the judgement of its outputs."""

from typing import Dict, NamedTuple, Optional

import numpy as np

from dlbench.checking.arrays import rms
from dlbench.checking.closeness import Judgement, judge_difference
from dlbench.checking.tolerances import narrow_sum_allowance, tolerance
from dlbench.specs.kernel import Pick
from dlbench.specs.options import Shape, spell
from dlbench.specs.tensors import Expected, KernelOutput, Values


class KernelCheck(NamedTuple):
    dtype: str
    values: Dict[str, Values]
    expected: Dict[str, Expected]
    shapes: Dict[str, Shape]
    least_limit: float = 0.0

    def without(self, output: Optional[str]) -> "KernelCheck":
        kept = {name: item for name, item in self.expected.items() if name != output}
        return self._replace(expected=kept)

    def judge(self, outputs: Dict[str, KernelOutput]) -> Judgement:
        worst = 0.0
        for name in self.expected:
            judgement = self._judge_one(name, outputs.get(name))
            if judgement.fault:
                return judgement
            worst = max(worst, judgement.error or 0.0)
        return Judgement(worst, None)

    def _judge_one(self, name: str, output: Optional[KernelOutput]) -> Judgement:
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
    def pick(size: int, most: int) -> Optional[np.ndarray]:
        if size <= most:
            return None
        if most < 3:
            return np.sort(random.choice(size, most, replace=False))
        # Always the two ends, where blocked kernels handle their remainders.
        inner = 1 + random.choice(size - 2, most - 2, replace=False)
        return np.concatenate([[0], np.sort(inner), [size - 1]])

    return pick
