"""Whether two results of users' own code are the same. They may be any framework's tensors."""

from typing import Any, Mapping, Optional, Tuple

import numpy as np

# On the relative L2 error, by the bytes of the narrower type.
_LIMITS = {2: 2e-2, 4: 1e-4}
_WIDE_LIMIT = 1e-9


def snapshot(value: Any) -> Any:
    """A copy on the host, since the next call may overwrite the result."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [snapshot(item) for item in value]
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        if "bfloat16" in str(value.dtype):
            return _Rough(value.float().numpy(), _LIMITS[2])
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    if isinstance(value, (float, complex)) and not isinstance(value, np.generic):
        return _Rough(np.array(value), _LIMITS[4])  # It may well be a float32 tensor's `item()`.
    if hasattr(value, "toarray"):
        return value.toarray()
    if hasattr(value, "__dataclass_fields__"):
        return {name: snapshot(getattr(value, name)) for name in value.__dataclass_fields__}
    if hasattr(value, "__array__"):
        array = np.asarray(value).copy()
        narrow = array.dtype.name == "bfloat16"
        return _Rough(array.astype(np.float32), _LIMITS[2]) if narrow else array
    return value


class _Rough:
    """Values that are less exact than their type says, such as those that were bfloat16."""

    def __init__(self, values: np.ndarray, limit: float) -> None:
        self.values, self.limit = values, limit


def _numbers(value: Any) -> Tuple[np.ndarray, float]:
    if isinstance(value, _Rough):
        return value.values, value.limit
    array = np.asarray(value)
    if array.dtype.kind not in "fc":
        return array, 0.0
    return array, _LIMITS.get(array.real.dtype.itemsize, _WIDE_LIMIT)


def disagreement(result: Any, expected: Any, tf32: bool = False) -> Tuple[float, Optional[str]]:
    """Of two snapshots: the largest relative error, and what is wrong, if anything is."""
    if any(isinstance(value, (np.ndarray, _Rough)) for value in (result, expected)):
        return _of_arrays(result, expected, tf32)
    if isinstance(result, dict) and isinstance(expected, dict) and set(result) == set(expected):
        pairs = [(result[key], expected[key]) for key in expected]
    elif isinstance(result, list) and isinstance(expected, list) and len(result) == len(expected):
        pairs = list(zip(result, expected))
    elif not isinstance(result, (dict, list)) and result == expected:
        return 0.0, None
    else:
        return 0.0, f"{result!r:.60} instead of {expected!r:.60}"
    outcomes = [disagreement(ours, theirs, tf32) for ours, theirs in pairs]
    fault = next((fault for _, fault in outcomes if fault), None)
    return max((error for error, _ in outcomes), default=0.0), fault


def _of_arrays(result: Any, expected: Any, tf32: bool) -> Tuple[float, Optional[str]]:
    (ours, one), (theirs, other) = _numbers(result), _numbers(expected)
    if ours.shape != theirs.shape:
        return 0.0, f"the shape {ours.shape} instead of {theirs.shape}"
    limit = max(one, other, _LIMITS[2] if tf32 and one else 0)
    if not limit or not {ours.dtype.kind, theirs.dtype.kind} <= set("biufc"):
        return 0.0, None if np.array_equal(ours, theirs) else "other values"
    finite = np.isfinite(theirs)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if not (np.isfinite(ours) == finite).all() or not same[~finite].all():
        return 0.0, "NaN or infinity in other places"
    wide = theirs[finite].astype(np.result_type(theirs, np.float64))
    error = float(np.linalg.norm(ours[finite] - wide) / (np.linalg.norm(wide) or 1))
    fault = f"a relative error of {error:.1e}, where {limit:.0e} is allowed"
    return error, None if error <= limit else fault
