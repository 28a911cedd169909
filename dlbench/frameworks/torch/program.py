"""A user's module, with its inputs and its outputs as flat lists of tensors."""

import inspect
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from dlbench.checking.walk import leaves_of
from dlbench.frameworks.backend import Arrays, Tensor

Arguments = Tuple[Sequence[Any], Dict[str, Any]]


def to_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.array((tensor.float() if narrow else tensor).numpy())


def tensors_in(value: Any) -> Iterator[Tuple[str, Tensor]]:
    """Yields each tensor with its name. A cache object, or anything else, is left out."""
    return ((name, leaf) for name, leaf in leaves_of(value) if is_tensor(leaf))


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def convert_module(module: Any, device: str, dtype: Any) -> None:
    for part in module.modules():
        for name, tensor in [*vars(part).items(), *part.named_buffers(recurse=False)]:
            if is_tensor(tensor):
                # In 16 bits, rotary frequencies would misplace the later positions.
                kept = "inv_freq" in name and dtype != torch.float64
                wanted = dtype if tensor.is_floating_point() and not kept else tensor.dtype
                setattr(part, name, tensor.to(device, wanted))
    for weight in module.parameters():
        weight.data = weight.data.to(device, dtype if weight.is_floating_point() else None)
    for part in module.modules():
        if isinstance(part, torch.nn.RNNBase):
            part.flatten_parameters()  # Or cuDNN would gather the weights in every call.


def allow_any_mode(module: Any) -> None:
    """An exported program refuses `train` and `eval`, though its graph has no mode to change."""
    for part in module.modules():
        if type(part).__module__.startswith(("torch.fx", "torch.export")):
            vars(part).pop("train", None)
            vars(part).pop("eval", None)


class Objective(NamedTuple):
    """The parts of a training step that are the user's own."""

    loss: Optional[Callable[..., Any]] = None
    optimiser: Optional[Callable[..., Any]] = None
    targets: Sequence[str] = ()  # The keyword arguments that are for the loss, and not the module.


class Program:
    """Arguments that are no tensors keep the values that they have in `example`."""

    def __init__(self, module: Any, example: Arguments, state_path: str) -> None:
        self.module, self.state_path = module, state_path
        leaves, self._structure = tree_flatten(example)
        self._leaves = [
            torch.empty_like(leaf, device="meta") if is_tensor(leaf) else leaf for leaf in leaves
        ]
        self._examples = list(filter(is_tensor, self._leaves))
        self.names = _input_names(module, example)
        self.has_own_dtypes = False  # Its loader has chosen each tensor's, for a 16-bit run.
        self.objective = Objective()
        self.choices: List[str] = []  # That its loader has made, for the route.

    def filters(self) -> List[Tensor]:
        """Lists the weights of its convolutions over images. An exported graph has no layers."""
        layers = (torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.fx.GraphModule)
        parts = [part for part in self.module.modules() if isinstance(part, layers)]
        return [weight for part in parts for weight in part.parameters() if weight.ndim == 4]

    def restore(self) -> None:
        """Gives it the reference's weights, whatever this version of PyTorch drew for it."""
        state = torch.load(self.state_path, weights_only=True, mmap=True, map_location="cpu")
        self.module.load_state_dict(state, strict=False)

    def convert(self, device: str, dtype: Any) -> None:
        torch.set_default_dtype(dtype)  # For the tensors that `forward` makes.
        if self.has_own_dtypes:
            self.module.to(device)
        else:
            convert_module(self.module, device, dtype)

    def place(self, inputs: Arrays, device: str, dtype: Any) -> List[Tensor]:
        """Puts the inputs on the device, with the example's strides where they have its shape."""
        placed = []
        for example, array in zip(self._examples, inputs.values()):
            given = torch.from_numpy(array)
            like = example if example.shape == given.shape else given
            wanted = dtype if given.is_floating_point() else given.dtype
            placed.append(torch.empty_like(like, device=device, dtype=wanted).copy_(given))
        return placed

    def arrange(self, tensors: Sequence[Tensor]) -> Arguments:
        rest = iter(tensors)
        leaves = [next(rest) if is_tensor(leaf) else leaf for leaf in self._leaves]
        arguments: Arguments = tree_unflatten(leaves, self._structure)
        return arguments


def _input_names(module: Any, example: Arguments) -> List[str]:
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):  # A traced module has no signature.
        parameters = []
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    args, kwargs = example
    names += [f"input{position}" for position in range(len(names), len(args))]
    return [name for name, _ in tensors_in({**dict(zip(names, args)), **kwargs})]


class Flattened(torch.nn.Module):  # type: ignore[misc]
    """Wraps a module for a tracer or an exporter: tensors in, and a tuple of tensors out."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.model, self._arrange = program.module, program.arrange

    def forward(self, *tensors: Tensor) -> Tuple[Tensor, ...]:
        args, kwargs = self._arrange(tensors)
        return tuple(tensor for _, tensor in tensors_in(self.model(*args, **kwargs)))
