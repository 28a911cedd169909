"""The few operations that NumPy's arrays and PyTorch's tensors spell differently.

With them, a tensor is checked on the device where it lies, and a large one part by part.
"""

import math
import sys
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.specs.tensors import volume

# Elements. On the host a part should stay in the cache, and on a GPU outweigh its launches.
_HOST_PART, _GPU_PART = 1 << 17, 1 << 24

Index = Tuple[Any, ...]


class Array(NamedTuple):
    values: Any  # A NumPy array or a PyTorch tensor.
    dtype: str  # That which it had, and NumPy may lack. For a Python number, `float`.


def is_tensor(values: Any) -> bool:
    return not isinstance(values, (np.ndarray, np.generic))


def is_on_gpu(values: Any) -> bool:
    return is_tensor(values) and bool(values.is_cuda)


def library(values: Any) -> Any:
    return sys.modules["torch"] if is_tensor(values) else np


def together(one: Any, other: Any) -> Tuple[Any, Any]:
    """Brings two arrays into one library, and onto the GPU if either is there."""
    tensors = list(filter(is_tensor, (one, other)))
    if not tensors:
        return one, other
    move, device = sys.modules["torch"].as_tensor, max(tensors, key=is_on_gpu).device
    one, other = (v if is_tensor(v) else np.array(v, order="C") for v in (one, other))
    return move(one, device=device), move(other, device=device)


def on_host(values: Any) -> np.ndarray:
    """Gives a NumPy array, in which a bfloat16 becomes a float32."""
    if not is_tensor(values):
        return np.asarray(values)
    host = values.detach().cpu()
    return np.asarray((host.float() if str(host.dtype) == "torch.bfloat16" else host).numpy())


def kind_of(values: Any) -> str:
    """Gives NumPy's letter for the kind of dtype. A tensor of whole numbers gets `i`."""
    if not is_tensor(values):
        return str(values.dtype.kind)
    return "c" if values.is_complex() else "f" if values.is_floating_point() else "i"


def item_bytes(values: Any) -> int:
    return int(values.element_size() if is_tensor(values) else values.itemsize)


def widened(values: Any) -> Any:
    if not is_tensor(values):
        with np.errstate(invalid="ignore"):  # A signalling NaN warns as it is widened.
            return values.astype(np.result_type(values, np.float64), copy=False)
    return values.cdouble() if values.is_complex() else values.double()


def copied(values: Any) -> Any:
    return values.clone() if is_tensor(values) else np.array(values, order="K")


def new_like(values: Any, shape: Sequence[int], dtype: Optional[str] = None) -> Any:
    """Gives zeros in the same library, and on the same device."""
    if is_tensor(values):
        return values.new_zeros(shape, dtype=dtype and getattr(library(values), dtype))
    return np.zeros(shape, dtype or values.dtype)


def _slices(shape: Sequence[int], most: int) -> Iterator[Index]:
    row = volume(shape[1:])
    if volume(shape) <= most:
        yield (...,)
    elif row <= most:
        yield from ((slice(at, at + most // row),) for at in range(0, shape[0], most // row))
    else:
        yield from ((at, *rest) for at in range(shape[0]) for rest in _slices(shape[1:], most))


def slices_of(values: Any) -> List[Index]:
    """Gives indices that cover an array, such that a temporary for any one of them is small."""
    return list(_slices(values.shape, _GPU_PART if is_on_gpu(values) else _HOST_PART))


def mapped(change: Callable[[Any], Any], values: Any) -> Any:
    """Changes each element, into a new array of the same type and layout."""
    result = library(values).empty_like(values)
    with np.errstate(all="ignore"):
        for part in slices_of(values):
            result[part] = change(values[part])
    return result


def finite_share(values: Any) -> float:
    with np.errstate(all="ignore"):
        if kind_of(values) not in "fc" or math.isfinite(abs(values.sum())):
            return 1.0
    isfinite = library(values).isfinite
    return sum(int(isfinite(values[part]).sum()) for part in slices_of(values)) / volume(
        values.shape
    )


def is_finite(values: Any) -> bool:
    return finite_share(values) == 1


def is_whole(values: Any) -> bool:
    return all(bool((values[part] == values[part].round()).all()) for part in slices_of(values))


def _bits(values: Any) -> Any:
    """Gives an array's bits, as one row of whole numbers."""
    flat = values.contiguous() if is_tensor(values) else np.ascontiguousarray(values)
    return flat.reshape(-1).view(getattr(library(values), f"int{8 * min(8, item_bytes(values))}"))


def same_bits(one: Any, other: Any) -> bool:
    one, other = together(one, other)
    equal = library(one).equal if is_tensor(one) else np.array_equal
    is_alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return is_alike and all(equal(_bits(one[part]), _bits(other[part])) for part in slices_of(one))


def checksum(values: Any) -> int:
    """Gives a number that changes with any one element, and with their order."""
    sums = []
    for part in slices_of(values):
        bits = _bits(values[part])
        odd = 2 * (new_like(bits, bits.shape, "int64") + 1).cumsum(0) + 1
        sums.append(int((bits * odd).sum()))
    return hash((tuple(values.shape), *sums))


def median(values: Any) -> float:
    if not is_tensor(values):
        return float(np.median(values))
    return float(values.median() - (-values).median()) / 2  # PyTorch's is the lower of two.


def _length(flat: Any) -> float:
    return math.sqrt(flat.dot(flat) if is_tensor(flat) else np.einsum("i,i", flat, flat))


def norm(values: Any) -> float:
    """Gives the L2 norm, even where the squares would overflow or vanish."""
    whole = 0.0
    with np.errstate(all="ignore"):
        for part in slices_of(values):
            flat = widened(abs(values[part]) if kind_of(values) == "c" else values[part]).reshape(
                -1
            )
            length = _length(flat)
            peak = float(abs(flat).max()) if len(flat) and not 1e-140 < length < 1e140 else 0.0
            length = peak * _length(flat / peak) if 0 < peak < math.inf else length
            whole = math.hypot(whole, length)
    return whole


def rms(values: Any) -> float:
    values = values if hasattr(values, "shape") else np.asarray(values)
    return norm(values) / math.sqrt(max(1, volume(values.shape)))
