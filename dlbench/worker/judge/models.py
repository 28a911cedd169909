"""Gives a candidate's `ModelNew` the weights of the reference's `Model`."""

import sys
from typing import Any, Dict, List, Optional, Sequence, Tuple

from dlbench.specs.judge import Problem
from dlbench.worker.judge.calls import allow_float64_in_jax
from dlbench.worker.reference_file import ReferenceFile


def run_reference(problem: Problem) -> ReferenceFile:
    allow_float64_in_jax(False)
    return ReferenceFile(problem.file.path, problem.assignments, problem.seed, problem.file.text)


def learned_weights(model: Any) -> Dict[str, Any]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def save_weights(model: Any, path: str) -> None:
    sys.modules["torch"].save((dict(model.state_dict()), list(learned_weights(model))), path)


def _matches(theirs: Dict[str, Any], ours: Dict[str, Any]) -> Dict[str, Any]:
    """Ours by their names: those of the same name or, if it renamed them, in the same place."""
    named = {k: ours[k] for k in theirs if k in ours and ours[k].shape == theirs[k].shape}
    in_order = [tensor.shape for tensor in ours.values()] == [
        tensor.shape for tensor in theirs.values()
    ]
    return dict(zip(theirs, ours.values())) if in_order and len(named) < len(theirs) else named


def give_weights(model: Any, path: str, overwrite: bool) -> Tuple[bool, Optional[List[Any]]]:
    """Whether any differed from the reference's, and its own for each that gets a gradient."""
    torch = sys.modules["torch"]
    state, learned = torch.load(path, "cpu", weights_only=True)
    is_lazy = torch.nn.parameter.is_lazy
    held = {k: v for k, v in model.state_dict(keep_vars=True).items() if torch.is_tensor(v)}
    for name in [name for name in held if is_lazy(held[name]) and name in state]:
        held[name].materialize(state[name].shape)
    ours = _matches(_tensors(state), {k: v for k, v in held.items() if not is_lazy(v)})
    differing = [
        name for name, tensor in ours.items() if not tensor.detach().cpu().equal(state[name])
    ]
    with torch.no_grad():
        for name in differing if overwrite else ():
            ours[name].copy_(state[name])
    return bool(differing), [ours[name] for name in learned] if set(learned) <= set(ours) else None


def _tensors(state: Dict[str, Any]) -> Dict[str, Any]:
    return {name: value for name, value in state.items() if sys.modules["torch"].is_tensor(value)}


def untested_weights(model: Any) -> Sequence[str]:
    """Names the weights that are all ones or all zeros, which a candidate can ignore unseen."""
    weights = model.named_parameters()
    return [name for name, weight in weights if bool((weight == 1).all()) or not bool(weight.any())]
