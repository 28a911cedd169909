"""Gives a candidate's `ModelNew` the weights of the reference's `Model`, however it holds them."""

import contextlib
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import torch
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

from dlbench.worker.judge.variables import Variable, variables_of

# A tensor's name in its own module, its shape, and how many such were registered before it.
Registration = Tuple[str, Tuple[int, ...], int]


class SavedWeights(NamedTuple):
    values: Dict[str, Any]
    constructed: Dict[str, Any]  # What the constructor gave those that have other values now.
    roles: Dict[str, str]
    learned: List[str]
    registrations: Dict[Registration, str]

    def save(self, path: str) -> None:
        torch.save(tuple(self), path)

    @classmethod
    def load(cls, path: str) -> "SavedWeights":
        return cls(*torch.load(path, "cpu", weights_only=True))

    def as_constructed(self, name: str) -> Any:
        return self.constructed.get(name, self.values[name])


def _is_usable(tensor: Any) -> bool:
    return (
        torch.is_tensor(tensor)
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_meta)
    )


def _holds(tensor: Any, values: Any) -> bool:
    alike = tensor.numel() == values.numel() and tensor.dtype == values.dtype
    return alike and bool(tensor.detach().cpu().flatten().equal(values.flatten()))


class Construction(TorchFunctionMode):  # type: ignore[misc]
    """Follows a constructor. Given `saved`, it replaces each weight as soon as that is made.

    So a constructor that folds a BatchNorm, or packs a matrix, works on the values that count.
    """

    def __init__(self, saved: Optional[SavedWeights] = None) -> None:
        super().__init__()
        self._saved = saved
        self._counts: Dict[Any, int] = {}
        self.registered: Dict[int, Tuple[Registration, Any]] = {}  # By the address of its values.

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(hooks.register_module_parameter_registration_hook(self._register))
            stack.enter_context(hooks.register_module_buffer_registration_hook(self._register))
            if self._saved:
                stack.enter_context(self)
            yield

    def _register(self, module: Any, name: str, tensor: Any) -> None:
        with torch._C.DisableTorchFunction():
            if _is_usable(tensor) and tensor.data_ptr() not in self.registered:
                kind = name, tuple(tensor.shape)
                self._counts[kind] = self._counts.get(kind, -1) + 1
                self.registered[tensor.data_ptr()] = (*kind, self._counts[kind]), tensor.detach()
                self._replace(tensor)

    def _replace(self, touched: Any) -> None:
        saved, found = self._saved, self.registered.get(touched.data_ptr())
        if not (saved and found):
            return
        name, tensor = saved.registrations.get(found[0], ""), found[1]
        usual = saved.constructed.get(name)
        if usual is not None and _holds(tensor.to(usual.dtype), usual):
            tensor.data.copy_(saved.values[name])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for touched in filter(_is_usable, [*args[:1], *(kwargs or {}).values()]):
            self._replace(touched)
        return result


def learned_weights(model: Any) -> Dict[str, Any]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def describe_weights(
    model: Any, constructed: Mapping[str, Any], state: Sequence[str], construction: Construction
) -> SavedWeights:
    """Takes what `state_dict` has, and any other tensor that is among the model's `state`."""
    names, variables = {*model.state_dict(), *state}, variables_of(None, model)
    kept = {k: v for k, v in variables.items() if k in names and _is_usable(v.value)}
    values = {name: variable.value.detach().cpu() for name, variable in kept.items()}
    before = {name: constructed[name] for name in values if name in constructed}
    return SavedWeights(
        values,
        {name: tensor for name, (tensor, _) in before.items() if not _holds(tensor, values[name])},
        {name: variable.role for name, variable in kept.items()},
        list(learned_weights(model)),
        {
            construction.registered[address][0]: name
            for name, (_, address) in before.items()
            if address in construction.registered
        },
    )


def addresses_of(model: Any) -> Dict[str, int]:
    tensors = {name: variable.value for name, variable in variables_of(None, model).items()}
    return {name: tensor.data_ptr() for name, tensor in tensors.items() if _is_usable(tensor)}


def as_constructed(model: Any, addresses: Mapping[str, int]) -> Dict[str, Tuple[Any, int]]:
    """Copies a new model's tensors, each beside the address that its constructor gave it."""
    variables = variables_of(None, model)
    return {
        name: (variables[name].value.detach().cpu().clone(), address)
        for name, address in addresses.items()
    }


def _by_value(saved: SavedWeights, names: List[str], ours: List[Variable]) -> Dict[str, Variable]:
    """Pairs tensors that were constructed alike, in order, and parameters with parameters first."""
    found: Dict[str, Variable] = {}
    left = list(ours)
    for same_role in (True, False):
        for name in [name for name in names if name not in found]:
            is_parameter = saved.roles[name] == "parameter"
            for variable in left:
                alike = (saved.as_constructed(name), saved.values[name])
                if ((variable.role == "parameter") == is_parameter) == same_role and any(
                    _holds(variable.value, values) for values in alike
                ):
                    found[name] = variable
                    left.remove(variable)
                    break
    return found


def _by_position(
    saved: SavedWeights, names: List[str], ours: List[Variable]
) -> Dict[str, Variable]:
    floats = [name for name in names if saved.values[name].is_floating_point()]
    held = [own for own in ours if own.role != "attribute" and own.value.is_floating_point()]
    alike = [saved.values[name].shape for name in floats] == [own.value.shape for own in held]
    return dict(zip(floats, held)) if alike else {}


def _matches(saved: SavedWeights, variables: Mapping[str, Variable]) -> Dict[str, Variable]:
    """Finds the candidate's variable for each of the reference's: by name, value or position."""
    ours = {name: variable for name, variable in variables.items() if _is_usable(variable.value)}
    found = {
        name: ours[name]
        for name, values in saved.values.items()
        if name in ours and ours[name].value.shape == values.shape
    }
    names = [name for name in saved.values if name not in found]
    rest = [variable for name, variable in ours.items() if name not in found]
    alike = _by_value(saved, names, rest)
    names_left = [name for name in names if name not in alike]
    if any(saved.values[name].is_floating_point() for name in names_left):
        rest_left = [variable for variable in rest if variable not in alike.values()]
        alike = _by_position(saved, names, rest) or {
            **alike,
            **_by_position(saved, names_left, rest_left),
        }
    return {**found, **alike}


class GivenWeights(NamedTuple):
    matches: Dict[str, Variable]
    may_be_packed: bool  # Its constructor's values were not all the reference's.
    unmatched: List[str]  # Of the weights that dlbench drew anew.


def give_weights(model: Any, saved: SavedWeights, overwrite: bool) -> GivenWeights:
    """Copies the weights in. Unless `overwrite`, those that it has reworked stay as they are."""
    variables = variables_of(None, model)
    for name, variable in variables.items():
        if name in saved.values and torch.nn.parameter.is_lazy(variable.value):
            variable.value.materialize(saved.values[name].shape)
    matches, differs = _matches(saved, variables), bool(saved.constructed)
    for name, variable in matches.items():
        is_as_constructed = _holds(variable.value, saved.as_constructed(name))
        differs |= not is_as_constructed
        if (overwrite or is_as_constructed) and not _holds(variable.value, saved.values[name]):
            variable.value.detach().copy_(saved.values[name].reshape(variable.value.shape))
    drawn = [name for name, values in saved.constructed.items() if values.is_floating_point()]
    return GivenWeights(matches, differs, [name for name in drawn if name not in matches])
