"""Runs a module file's `quality` on a contestant's outputs."""

import copy
from typing import Any, Callable, Sequence

import numpy as np
import torch

from dlbench.errors import Crash
from dlbench.frameworks.torch.program import tensors_in


def own_quality(quality: Callable[..., Any], expected: Any, arrays: Sequence[np.ndarray]) -> float:
    """Gives the arrays the structure and the types of `expected`, which the model has returned."""
    with torch.inference_mode():
        output = copy.deepcopy(expected)
        for (_, tensor), array in zip(tensors_in(output), arrays):
            tensor.set_(tensor.clone(memory_format=torch.contiguous_format))  # It may be a view.
            (torch.view_as_real(tensor) if tensor.is_complex() else tensor).copy_(
                torch.tensor(array)
            )
        given = quality(output, expected)
    try:
        number = float(given)
    except (TypeError, ValueError, RuntimeError):
        number = -1.0
    if number != number and not all(np.isfinite(array).all() for array in arrays):
        return 0.0
    if not -1e-6 <= number <= 1 + 1e-5:
        raise Crash(f"quality() must return one number from 0 to 1, and gave {given!r:.60}")
    return min(1.0, max(0.0, number))
