"""Judges whether one array is close to the right one."""

import functools
import math
import statistics
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Optional, Tuple

import numpy as np

from dlbench.checking.arrays import (
    Array,
    is_finite,
    kind_of,
    library,
    median,
    norm,
    rms,
    slices_of,
    together,
    widened,
)
from dlbench.checking.tolerances import ELEMENT_ALLOWANCE, EXACT, Precision, precision_of
from dlbench.specs.tensors import volume

_LEAST_MASK = 5e3  # Attention masks are -1e4 or less.

# For each part of an array, how far its finite elements are off, and their right magnitudes.
Distances = Callable[[], Iterable[Tuple[Any, Any]]]


class Judgement(NamedTuple):
    error: Optional[float]  # The largest relative L2 error, where the outputs allow one.
    fault: Optional[str]


AGREED = Judgement(0.0, None)


def relative_error(result: Any, expected: Any, least_size: float = 0.0) -> float:
    """Gives the L2 error of the finite values or, for whole numbers, the share that differ."""
    ours, theirs = together(result, expected)
    if kind_of(theirs) not in "fc":
        return int((ours != theirs).sum()) / max(1, volume(theirs.shape))
    count, apart, size = 0, 0.0, 0.0
    for part in slices_of(theirs):
        given, right = widened(ours[part]), widened(theirs[part])
        if not is_finite(right):
            finite = library(right).isfinite(right)
            given, right = given[finite], right[finite]
        with np.errstate(all="ignore"):
            apart, size = math.hypot(apart, norm(given - right)), math.hypot(size, norm(right))
        count += volume(right.shape)
    root = math.sqrt(max(1, count))
    error = apart / root / (max(size / root, least_size) or 1.0)
    return error if math.isfinite(error) else math.inf


def judge_error(error: float, limit: float, what: str = "a relative error") -> Judgement:
    fault = None if error <= limit else f"{what} of {error:.1e}, where {limit:.1e} is allowed"
    return Judgement(error, fault)


def judge_difference(
    difference: Any, expected: Any, limit: float, size: float, floor: float
) -> Judgement:
    """Judges the magnitudes of a difference: the whole against `size`, each against its element.

    An element below `floor` may be what is left of a cancellation, so it is judged against that.
    """
    whole = judge_error(rms(difference / size), limit)
    return whole if whole.fault else _judge_elements([(difference, expected)], whole, limit, floor)


def _judge_elements(
    distances: Iterable[Tuple[Any, Any]], whole: Judgement, limit: float, floor: float
) -> Judgement:
    worst = max(float((apart / right.clip(min=floor)).max()) for apart, right in distances)
    element = judge_error(worst, ELEMENT_ALLOWANCE * limit, "an element with a relative error")
    return Judgement(whole.error, element.fault)


def judge_within(result: Any, expected: Any, limit: float, slack: Any = None) -> Judgement:
    """Judges by a limit that a study of the code has given, and not by the dtypes.

    Each element may be off by its `slack` besides.
    """
    precision = precision_of("float32")._replace(limit=limit) if limit else EXACT
    return judge_arrays(Array(result, ""), Array(expected, ""), precision, slack)


def judge_arrays(
    result: Array, expected: Array, precision: Precision, slack: Any = None
) -> Judgement:
    ours, theirs = together(result.values, expected.values)
    if ours.shape != theirs.shape:
        return Judgement(None, f"the shape {tuple(ours.shape)} instead of {tuple(theirs.shape)}")
    kinds, xp = {kind_of(ours), kind_of(theirs)}, library(ours)
    if not kinds <= set("biufc"):
        return AGREED if np.array_equal(ours, theirs) else Judgement(None, "other values")
    if precision is EXACT:
        differs = (ours != theirs) & ~(xp.isnan(ours) & xp.isnan(theirs))
        return _first_of(differs, ours, theirs) if differs.any() else AGREED
    with np.errstate(all="ignore"):
        if kinds & set("biu"):  # The other side must round to it, as far as its type can count.
            wide = widened(theirs)
            wrong = (abs(widened(ours) - wide) >= 0.5) & (abs(wide) < 1 / precision.unit)
            if wrong.any():
                return _first_of(wrong, ours, theirs)
        slack = slack if slack is None else together(ours, slack)[1]
        return _within_rounding(functools.partial(_distances, ours, theirs, slack), precision)


def _distances(ours: Any, theirs: Any, slack: Any) -> Iterator[Tuple[Any, Any]]:
    xp = library(ours)
    for part in slices_of(theirs):
        given, right = widened(ours[part]).reshape(-1), widened(theirs[part]).reshape(-1)
        difference = abs(given - right)
        if slack is not None:
            difference = (difference - slack[part].reshape(-1)).clip(min=0)
        if not is_finite(difference):
            alike = ((given == right) | (xp.isnan(given) & xp.isnan(right))) & ~xp.isfinite(right)
            difference, right = difference[~alike], right[~alike]
        if len(right):
            yield difference, abs(right)


def _first_of(wrong: Any, ours: Any, theirs: Any) -> Judgement:
    at = tuple(map(int, library(wrong).argwhere(wrong)[0])) if wrong.ndim else ()
    where = f" at {list(at)} ({int(wrong.sum())} of {volume(wrong.shape)} differ)" if at else ""
    return Judgement(None, f"{ours[at]} instead of {theirs[at]}{where}")


class _Totals(NamedTuple):
    elements: int = 0
    error: float = 0.0  # This and `size` are L2 norms.
    size: float = 0.0
    worst: float = 0.0
    peak: float = 0.0


def _totals(distances: Distances) -> _Totals:
    found = _Totals()
    for difference, magnitude in distances():
        found = _Totals(
            found.elements + len(magnitude),
            math.hypot(found.error, norm(difference)),
            math.hypot(found.size, norm(magnitude)),
            max(found.worst, float(difference.max())),
            max(found.peak, float(magnitude.max())),
        )
    return found


def _within_rounding(distances: Distances, precision: Precision) -> Judgement:
    """Takes the scale from the expected values, in such a way that large ones hide no others."""
    limit, unit, totals, least = precision.limit, precision.unit, _totals(distances), 0.0
    if not math.isfinite(totals.error):
        return Judgement(None, "NaN or infinity in other places")
    if not totals.error:
        return AGREED
    if totals.peak >= _LEAST_MASK:
        unmasked = _without_masks(distances, unit)
        rest = _totals(unmasked)
        masks = totals.elements - rest.elements
        # A peak or two of a spectrum can be right by luck, and its rounding still be in the rest.
        if rest.elements and masks > (2 if totals.peak * unit < 0.5 else 0):
            # What is left may be nothing but noise around zero, which has no scale of its own.
            distances, totals, least = unmasked, rest, 1.0
    root = math.sqrt(totals.elements)
    size = max(totals.size / root, least) or 1.0
    whole = judge_error(totals.error / root / size, limit)
    # The rounding of the largest values can reach any other, as in a Fourier transform.
    spill = totals.peak * max(4 * unit, limit / 400) / (ELEMENT_ALLOWANCE * limit)
    floor = min(size, max(spill, 1.0))
    if whole.fault or totals.worst <= ELEMENT_ALLOWANCE * limit * floor:
        return whole
    large = sum(int((magnitude >= size / 4).sum()) for _, magnitude in distances())
    is_even = 2 * large > totals.elements + 1  # That spares the median.
    typical = size if is_even else statistics.median(median(right) for _, right in distances())
    return _judge_elements(distances(), whole, limit, min(size, max(4 * typical, floor)))


def _without_masks(distances: Distances, unit: float) -> Distances:
    """Leaves out the huge values that are right to the last digit, far above all that are not."""
    inexact = (magnitude[difference > unit * magnitude] for difference, magnitude in distances())
    largest = max((float(part.max()) for part in inexact if len(part)), default=math.inf)

    def unmasked() -> Iterator[Tuple[Any, Any]]:
        for difference, magnitude in distances():
            kept = magnitude < max(_LEAST_MASK, 100 * largest)
            if kept.any():
                yield difference[kept], magnitude[kept]

    return unmasked
