"""Draws the checks of a built-in kernel."""

import functools

import numpy as np

from dlbench.checking.kernels import KernelCheck, picker
from dlbench.reference.inputs import draw
from dlbench.specs.kernel import Spec, all_inputs, output_shapes


@functools.lru_cache(maxsize=16, typed=True)
def kernel_check(spec: Spec, dtype: str, backward: bool, seed: int, number: int) -> KernelCheck:
    """The `number`-th check of a case. Cached, since every contestant and replicate takes it."""
    random = np.random.default_rng([seed, number])
    values = draw(all_inputs(spec, backward), dtype, random)
    expected = spec.expect(values, backward, picker(random))
    return KernelCheck(dtype, values, expected, output_shapes(spec, backward))
