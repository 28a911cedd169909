"""Judges whether two results of users' own code are the same, given their snapshots."""

from typing import Any, List, Optional

from dlbench.checking.arrays import Array
from dlbench.checking.closeness import AGREED, Judgement, judge_arrays
from dlbench.checking.snapshots import Instance, Opaque, arrays_in, as_array, defines_equality
from dlbench.checking.tolerances import EXACT, precision_of


class NotComparable(Exception):
    """Two results can be called neither the same nor different."""


def narrowest_dtype(copy: Any) -> Optional[str]:
    """Gives the narrowest dtype among a snapshot's tensors that round."""
    dtypes = {array.dtype for array in arrays_in(copy)} - {"float"}
    return max((name for name in dtypes if precision_of(name).unit), key=precision_of, default=None)


def judge(result: Any, expected: Any, tf32: bool = False, exact: bool = False) -> Judgement:
    """Compares two snapshots. A fault completes "it returned". Raises NotComparable."""
    for copy in (result, expected):
        if isinstance(copy, Opaque):
            raise NotComparable(f"the values of a {copy.name} cannot be read")
    if isinstance(result, Array) or isinstance(expected, Array):
        ours, theirs = as_array(result), as_array(expected)
        if ours is None or theirs is None:
            return _instead(result, expected)
        precision = EXACT if exact else max(precision_of(ours.dtype), precision_of(theirs.dtype))
        if tf32 and precision is not EXACT:
            precision = max(precision, precision_of("tf32"))
        return judge_arrays(ours, theirs, precision)
    if isinstance(result, Instance) and isinstance(expected, Instance):
        return _of_instances(result, expected, tf32, exact)
    keys: List[Any]
    if isinstance(result, dict) and isinstance(expected, dict) and set(result) == set(expected):
        keys = list(expected)
    elif isinstance(result, list) and isinstance(expected, list) and len(result) == len(expected):
        keys = list(range(len(expected)))
    else:
        plain = not any(isinstance(copy, (dict, list)) for copy in (result, expected))
        return AGREED if plain and _equal(result, expected) else _instead(result, expected)
    worst = 0.0
    for key in keys:
        error, fault = judge(result[key], expected[key], tf32, exact)
        if fault:
            return Judgement(error, f"{fault}, in [{key!r:.40}]")
        worst = max(worst, error or 0.0)
    return Judgement(worst, None)


def _equal(one: Any, other: Any) -> Optional[bool]:
    """Compares by `==`, and gives None where that cannot say, as for objects with arrays."""
    one, other = (copy.value if isinstance(copy, Instance) else copy for copy in (one, other))
    try:
        return bool(one == other)
    except Exception:
        return None


def _of_instances(result: Instance, expected: Instance, tf32: bool, exact: bool) -> Judgement:
    kind, equal = type(expected.value), _equal(result, expected)
    # One object on both sides may have changed between its two snapshots.
    if equal and not (result.value is expected.value and expected.attributes):
        return AGREED
    if defines_equality(expected.value) and equal is False and not any(arrays_in(expected)):
        return _instead(result, expected)
    if not (result.attributes and expected.attributes):
        raise NotComparable(f"a {kind.__name__} has no == that works, and no attributes")
    return judge(result.attributes, expected.attributes, tf32, exact)


def _describe(copy: Any) -> str:
    if isinstance(copy, Array):
        return f"an array of shape {copy.values.shape}" if copy.values.ndim else str(copy.values)
    if isinstance(copy, dict):
        return f"a dict with the keys {list(copy)!r:.60}"
    if isinstance(copy, list):
        return f"a sequence of {len(copy)}"
    return f"{copy.value if isinstance(copy, Instance) else copy!r:.60}"


def _instead(result: Any, expected: Any) -> Judgement:
    return Judgement(None, f"{_describe(result)} instead of {_describe(expected)}")
