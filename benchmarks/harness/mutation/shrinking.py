"""Rewrites a problem with smaller sizes, so that one call takes milliseconds on a CPU."""

import ast
import copy
import types

import torch
from mutants import name_of
from torch.overrides import TorchFunctionMode

CAPS = (64, 32, 16, 8, 128, 256)
SMALL_COUNT = 4  # Of samples, and of groups.
MOST_ELEMENTS, MOST_WEIGHTS, MOST_FLOPS, MOST_CALLS = 4e6, 4e6, 3e8, 600


def load(text):
    module = types.ModuleType("problem")
    exec(compile(text, "problem.py", "exec"), vars(module))
    return module


class Cost(TorchFunctionMode):
    elements = flops = calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements, self.calls = self.elements + result.numel(), self.calls + 1
            if name_of(function).startswith(("conv", "linear")):
                self.flops += 2 * result.numel() * args[1][0].numel()
        if name_of(function) == "multi_head_attention_forward":
            self.elements += args[0][..., 0].numel() * len(args[1]) * args[4]
        return result


def capped(tree, cap):
    """Halves each size outside the model's class until it is at most `cap`."""
    tree = copy.deepcopy(tree)
    for statement in tree.body:
        is_function = isinstance(statement, ast.FunctionDef) and statement.name.startswith("get_")
        if not (is_function or isinstance(statement, ast.Assign)):
            continue
        name = "" if is_function else ast.unparse(statement.targets[0])
        most = SMALL_COUNT if name == "batch_size" or "groups" in name else cap
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and type(node.value) is int:
                while node.value > most:
                    node.value //= 2
    return ast.unparse(tree)


def fits(text):
    with torch.device("meta"), torch.no_grad():
        problem = load(text)
        model, inputs = problem.Model(*problem.get_init_inputs()), problem.get_inputs()
        with Cost() as cost:
            model(*inputs)
    elements = cost.elements + sum(x.numel() for x in inputs if isinstance(x, torch.Tensor))
    weights = sum(weight.numel() for weight in model.parameters())
    spent = elements, weights, cost.flops, cost.calls
    limits = MOST_ELEMENTS, MOST_WEIGHTS, MOST_FLOPS, MOST_CALLS
    return all(amount <= limit for amount, limit in zip(spent, limits, strict=True))


def shrunk(text):
    """Gives None if no cap leaves a problem that runs and fits."""
    tree = ast.parse(text)
    for smaller in (capped(tree, cap) for cap in CAPS):
        try:
            if fits(smaller):
                return smaller
        except Exception:  # Its sizes no longer agree.
            continue
    return None
