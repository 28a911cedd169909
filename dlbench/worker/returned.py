"""What a revision's call returned, in a form that can be set beside another process's."""

import contextlib
from typing import Any, Callable, List, Sequence

import numpy as np

from dlbench.checking.arrays import Array
from dlbench.checking.snapshots import Instance, Opaque, TooManyParts, as_array, snapshot

_MOST_PARTS = 100_000
_MOST_VALUES = 1 << 20  # Of one array. A larger one is judged by a part, and by sums over all.


def outcome(call: Callable[..., Any], arguments: Sequence[Any], result: Any) -> Any:
    """Copies what a call has returned, and what it may have written to instead or as well."""
    written = portable(list(arguments))
    if result is None:
        return written or portable(_bound_arrays(call)) or None
    is_readable = not any(isinstance(part, Opaque) for part in [written, *written])
    if arguments and is_readable:
        return {"result": portable(result), "arguments": written}
    return portable(result)


def _bound_arrays(call: Any) -> List[Any]:
    bound = [*getattr(call, "args", ()), *getattr(call, "keywords", {}).values()]
    for cell in getattr(call, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # It is empty.
            bound.append(cell.cell_contents)
    return [value for value in bound if hasattr(type(value), "__array__")]


def portable(value: Any) -> Any:
    """A snapshot that a message can hold. Classes do not count, since each revision has its own."""
    try:
        return _portable(snapshot(value, _MOST_PARTS))
    except (TooManyParts, RecursionError):
        return Opaque(f"{type(value).__name__} with so many parts")


def _portable(copy: Any) -> Any:
    if isinstance(copy, Array):
        return _of_array(copy)
    if isinstance(copy, Instance):
        return _portable(copy.attributes) if copy.attributes else _of_bare(copy.value)
    if isinstance(copy, dict):
        return {f"{key!r}": _portable(item) for key, item in copy.items()}
    if isinstance(copy, list):
        numbers = all(isinstance(item, Array) and not item.values.ndim for item in copy)
        packed = as_array(copy) if copy and numbers else None
        return _of_array(packed) if packed else list(map(_portable, copy))
    if isinstance(copy, bytes):
        return _of_array(Array(np.frombuffer(copy, np.uint8), "uint8"))
    if type(copy) is int and copy.bit_length() > 64:
        return hex(copy)  # Python refuses to print a very long one in decimal.
    return copy if type(copy) in (type(None), bool, int, str, Opaque) else _of_bare(copy)


def _of_bare(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    text = repr(value)
    return Opaque(type(value).__name__) if " at 0x" in text else text


def _of_array(array: Array) -> Any:
    values = array.values
    if values.dtype.hasobject:
        return Opaque("array of objects")
    if values.size <= _MOST_VALUES:
        return array
    places = np.random.RandomState(0).randint(values.size, size=_MOST_VALUES)
    parts = {"shape": list(values.shape), "part": Array(values.flat[places], array.dtype)}
    if values.dtype.kind in "biufc":
        starts = np.arange(0, values.size, -(-values.size // _MOST_VALUES))
        wide = np.float64 if values.dtype.kind in "fc" else np.uint64
        sums = np.add.reduceat(np.abs(values).ravel().astype(wide), starts)
        parts["sums of neighbours"] = Array(sums, array.dtype)
    return parts


def without_values(copy: Any) -> Any:
    """Keeps what stays the same in a random result: its kind, and whether it is finite."""
    if isinstance(copy, Array):
        is_finite = copy.values.dtype.kind not in "fc" or np.isfinite(copy.values).all()
        return "finite values" if is_finite else "NaN or infinity"
    if isinstance(copy, dict):
        return sorted({str(without_values(item)) for item in copy.values()})
    if isinstance(copy, list):
        return sorted({str(without_values(item)) for item in copy})
    return None if copy is None else "a value"
