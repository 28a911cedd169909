"""Copies of what users' code returns, on the host and in one form, whatever its framework."""

import enum
import io
import itertools
import types
from copy import deepcopy
from typing import Any, Dict, Iterator, NamedTuple, Optional, Tuple

import numpy as np

from dlbench.checking.arrays import Array
from dlbench.checking.walk import map_leaves, parts_of

_MOST_DENSE_ELEMENTS = 1 << 28
_OWN_VALUE = (type(None), int, str, bytes, type, enum.Enum, types.FunctionType, types.ModuleType)


class Instance(NamedTuple):
    """An object of any other class."""

    value: Any
    attributes: Dict[str, Any]


class Opaque(NamedTuple):
    """Something whose values cannot be read."""

    name: str


class TooManyParts(MemoryError):
    pass


class _Walk(NamedTuple):
    within: Tuple[int, ...]  # The ids of the objects that hold this one.
    allowance: Iterator[bool]  # True for each part that may still be copied.


def snapshot(value: Any, most_parts: Optional[int] = None) -> Any:
    """Dicts and lists of the classes above and plain values. The next call cannot change them."""
    allowance = itertools.repeat(True) if most_parts is None else itertools.repeat(True, most_parts)
    return _snapshot(value, _Walk((), allowance))


def _snapshot(value: Any, walk: _Walk) -> Any:
    within = walk.within
    if not next(walk.allowance, False):
        raise TooManyParts
    if isinstance(value, _OWN_VALUE):
        return value
    if id(value) in within:
        return f"a reference to level {within.index(id(value))}"
    try:
        return _copy(value, _Walk((*within, id(value)), walk.allowance))
    except MemoryError:
        raise
    except Exception as error:  # Each kind of tensor refuses in its own way.
        return Opaque(f"{type(value).__name__} ({error!s:.80})")


def _copy(value: Any, walk: _Walk) -> Any:
    parts = parts_of(value)
    if parts is not None:
        items = {key: _snapshot(item, walk) for key, item in parts}
        return list(items.values()) if isinstance(value, (list, tuple)) else items
    if isinstance(value, (float, complex)) and not isinstance(value, np.generic):
        return Array(np.array(value), "float")
    if isinstance(value, (io.BytesIO, io.StringIO)):
        return value.getvalue()
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return {
            "values": _copy(value.filled(0), walk),
            "mask": _of_array(np.ma.getmaskarray(value)),
        }
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        return _of_tensor(value.detach().cpu())
    if hasattr(value, "asnumpy"):
        return _of_array(value.asnumpy())
    if hasattr(value, "toarray"):
        _require_room(value.shape)
        return _copy(value.toarray(), walk)
    if hasattr(value, "get") and hasattr(value, "__cuda_array_interface__"):
        return _of_array(value.get())  # CuPy refuses `np.asarray`.
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return _snapshot(array.tolist(), walk) if array.dtype == object else _of_array(array)
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    names = [*getattr(value, "__dict__", ()), *(name for name in slots if name[:2] != "__")]
    if not names and defines_equality(value):  # A set or a bytearray, say.
        return Instance(own_copy(value), {})
    return Instance(value, {name: _snapshot(getattr(value, name, None), walk) for name in names})


def defines_equality(value: object) -> bool:
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def own_copy(value: Any) -> Any:
    """Copies a value for users' code. What cannot be copied, such as a lock, is shared."""
    try:
        return deepcopy(value)
    except MemoryError:
        raise
    except Exception:  # PyTorch cannot copy a tensor that is part of a graph.
        if type(value) in (tuple, list, dict):
            return map_leaves(own_copy, value)
        return value.clone() if hasattr(value, "clone") else value


def _require_room(shape: Tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > _MOST_DENSE_ELEMENTS:
        raise ValueError("too large to make dense")


def _of_tensor(tensor: Any) -> Any:
    """PyTorch's, or one that resembles it."""
    if getattr(tensor, "is_nested", False):
        return [_of_tensor(part) for part in tensor.unbind()]
    dtype = str(tensor.dtype).rpartition(".")[2]
    if str(getattr(tensor, "layout", "")).startswith(("torch.sparse", "torch._mkldnn")):
        _require_room(tuple(tensor.shape))
        tensor = tensor.to_dense()
    if getattr(tensor, "is_quantized", False):
        return Array(tensor.dequantize().numpy(), dtype)
    if dtype.startswith(("bfloat", "float8")):
        return Array(tensor.float().numpy(), dtype)
    if dtype == "complex32":
        return Array(tensor.cfloat().numpy(), "float16")
    if hasattr(tensor, "resolve_conj"):
        tensor = tensor.resolve_conj().resolve_neg()
    return _of_array(tensor.numpy())


def _of_array(array: np.ndarray) -> Array:
    if array.dtype.name.startswith(("bfloat", "float8")):
        return Array(array.astype(np.float32), array.dtype.name)
    return Array(array.copy(), array.real.dtype.name)


def arrays_in(copy: Any) -> Iterator[Array]:
    if isinstance(copy, Array):
        yield copy
    elif isinstance(copy, Instance):
        yield from arrays_in(copy.attributes)
    elif isinstance(copy, (dict, list)):
        for item in copy.values() if isinstance(copy, dict) else copy:
            yield from arrays_in(item)


def as_array(copy: Any) -> Optional[Array]:
    """A number or nested lists of them count as one too."""
    if isinstance(copy, Array):
        return copy
    if isinstance(copy, Instance):
        return Array(np.array(copy.value), "object") if np.isscalar(copy.value) else None
    if isinstance(copy, (int, str, bytes)):
        return _of_array(np.array(copy))
    if not isinstance(copy, list):
        return None
    parts = [part for part in map(as_array, copy) if part is not None]
    if len(parts) < len(copy) or len({part.values.shape for part in parts}) > 1:
        return None
    dtype = next((part.dtype for part in parts if part.values.dtype.kind in "fc"), "")
    return Array(np.array([part.values for part in parts]), dtype)
