"""Says, without dlbench, whether a mutant really differs, and whether KernelBench would see it."""

import copy
import functools
import itertools

import torch
from mutants import Mutating, is_float

LEAST_DIFFERENCE, ROUNDING_ALLOWANCE = 1e-4, 10
INPUT_CHANGES = [
    lambda x: x,
    *(lambda x, scale=scale: scale * torch.randn_like(x) for scale in (1, 10, 100, 0.1, 1e-3)),
    *(lambda x, shift=shift: x + shift for shift in (10, -10)),
]
# The spread of the weights that start uniform, and a factor for the others.
WEIGHT_CHANGES = [(0, 1), (1, 1), (4, 1), (1, 3)]


def build(problem, make=None, seed=42):
    torch.manual_seed(seed)
    arguments = problem.get_init_inputs()
    torch.manual_seed(seed)
    return (make or problem.Model)(*arguments)


def tensors(result):
    return [result] if isinstance(result, torch.Tensor) else [t for r in result for t in tensors(r)]


def outputs_and_state(model, inputs, dtype, mutation=None):
    model = copy.deepcopy(model).to(dtype)
    for part in model.modules():
        vars(part).update({k: v.to(dtype) for k, v in vars(part).items() if is_float(v)})
    inputs = [x.to(dtype, copy=True) if is_float(x) else x for x in inputs]
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    try:
        with Mutating(model, mutation or ("none", "", None, None)):
            result = model(*inputs)
    finally:
        torch.set_default_dtype(torch.float32)
    return [t.double() for t in [*tensors(result), *filter(is_float, model.buffers())]]


def error(values, right):
    return ((values - right).norm() / right.norm().clamp(min=1e-30)).nan_to_num(float("inf")).item()


class WideSearch:
    """Compares a mutant with its model in float64, over many inputs and weights."""

    def __init__(self, problem):
        self.problem = problem
        self.model, self.trial = functools.cache(self._model), functools.cache(self._trial)

    def _model(self, spread, gain):
        model = build(self.problem)
        for name, tensor in model.state_dict().items():
            if not (is_float(tensor) and tensor.numel()):
                continue
            if (tensor == tensor.flatten()[0]).all():
                noise = spread * torch.randn_like(tensor)
                tensor += noise.abs() if "var" in name else noise
            elif tensor.ndim > 1 and name in dict(model.named_parameters()):
                tensor *= gain
        return model

    def _trial(self, weights, change):
        model = self.model(*weights)
        torch.manual_seed(1)
        inputs = [change(x) if is_float(x) else x for x in self.problem.get_inputs()]
        right = outputs_and_state(model, inputs, torch.float64)
        rounding = list(map(error, outputs_and_state(model, inputs, torch.float32), right))
        limits = [max(LEAST_DIFFERENCE, ROUNDING_ALLOWANCE * share) for share in rounding]
        return model, inputs, right, limits

    def differs(self, mutation):
        """A mutant that crashes or has other shapes is too easy, and does not count."""
        for weights, change in itertools.product(WEIGHT_CHANGES, INPUT_CHANGES):
            model, inputs, right, limits = self.trial(weights, change)
            try:
                found = outputs_and_state(model, inputs, torch.float64, mutation)
            except (RuntimeError, TypeError, IndexError, ValueError):
                return False
            if [t.shape for t in found] != [t.shape for t in right]:
                return False
            errors = map(error, found, right)
            if any(size > limit for size, limit in zip(errors, limits, strict=True)):
                return True
        return False


def kernelbench_rejects(problem, make):
    """Its rule: one seed for both constructors, five draws, and allclose at 1e-4."""
    model, candidate = build(problem), build(problem, make)
    for seed in range(5):
        torch.manual_seed(seed)
        inputs = problem.get_inputs()
        torch.manual_seed(seed)
        pairs = zip(tensors(model(*inputs)), tensors(candidate(*inputs)), strict=True)
        if not all(torch.allclose(one, other, 1e-4, 1e-4) for one, other in pairs):
            return True
    return False
