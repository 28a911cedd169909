"""NumPy's, PyTorch's and JAX's tensors, as memory. Only those in use are imported."""

import sys
from typing import Any, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.walk import map_leaves
from dlbench.specs.judge import FLOATS, Region, Template, TensorPlaceholder, storage

_NUMBERS = (bool, int, float, complex)
_TORCH_DTYPES = (*FLOATS, "bool", "uint8", "int8", "int16", "int32", "int64")


class NotPlain(Exception):
    """A value whose contents cannot be read without running more code. It completes "it is"."""


def library_of(value: Any) -> Optional[str]:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if issubclass(type(value), np.ndarray):
        return "numpy"
    if torch and issubclass(type(value), torch.Tensor):
        return "torch"
    return "jax" if jax and isinstance(value, jax.Array) else None


def fill(template: Template, tensors: Sequence[Any]) -> Template:
    def tensor(leaf: Any) -> Any:
        return tensors[leaf.slot] if isinstance(leaf, TensorPlaceholder) else leaf

    return Template(*map_leaves(tensor, list(template)))


def _expose_torch(tensor: Any, device: Optional[str]) -> Tuple[Region, Any]:
    torch = sys.modules["torch"]
    base = torch.Tensor
    if type(tensor) not in (base, torch.nn.Parameter):
        raise NotPlain(f"a {type(tensor).__name__}, which is a subclass of Tensor")
    with torch._C.DisableTorchFunction():
        if device is None:
            tensor = tensor.detach().to_dense().resolve_conj().resolve_neg()
        elif tensor.layout != torch.strided or base.is_conj(tensor) or base.is_neg(tensor):
            raise NotPlain("sparse, or a view that has yet to be computed, as by resolve_conj()")
        elif str(tensor.device) != device:
            raise NotPlain(f"on {tensor.device}, and not on {device}")
        dtype = str(tensor.dtype).rpartition(".")[2]
        if dtype not in _TORCH_DTYPES and not dtype.startswith(("complex64", "complex128")):
            raise NotPlain(f"of {dtype}, which dlbench cannot read")
        strides = tuple(stride * base.element_size(tensor) for stride in base.stride(tensor))
        return Region(base.data_ptr(tensor), tuple(base.size(tensor)), strides, dtype), tensor


def expose(value: Any, device: Optional[str] = None) -> Tuple[Region, Any]:
    """Gives the region of a tensor's values, and what keeps them.

    PyTorch's stay on their device, and others come to the host. With a `device`, the value is a
    candidate's, and nothing is done for it. Raises NotPlain.
    """
    library = library_of(value)
    if library == "torch":
        return _expose_torch(value, device)
    kind = type(value)
    is_number = kind in _NUMBERS or (issubclass(kind, np.generic) and kind.__module__ == "numpy")
    if not (is_number or kind is np.ndarray or (library and device is None)) and not (
        library == "jax" and kind.__module__.startswith("jaxlib")
    ):
        raise NotPlain(f"a {kind.__name__}")
    array = np.asarray(value)
    if (
        not (array.dtype.kind in "biufc" and array.dtype.isnative)
        and array.dtype.name not in FLOATS
    ):
        raise NotPlain(f"an array of {array.dtype}, which dlbench cannot read")
    return Region.of(array), array


def stored_of(value: Any) -> Tuple[Any, str]:
    """Gives a tensor as it is stored, and its dtype. PyTorch's stay tensors, on their device."""
    region, held = expose(value)
    return held if library_of(held) == "torch" else held.view(storage(region.dtype)), region.dtype


def stored_on_host(value: Any) -> Tuple[np.ndarray, str]:
    """Gives it as a NumPy array, in its own memory if it can."""
    array, dtype = stored_of(value)
    if library_of(array) == "torch":
        array = (array.view(sys.modules["torch"].int16) if dtype == "bfloat16" else array).cpu()
        array = array.numpy().view(storage(dtype))
    return array, dtype


def copy_of(value: Any) -> Tuple[np.ndarray, str]:
    array, dtype = stored_on_host(value)
    return np.array(array, order="K"), dtype
