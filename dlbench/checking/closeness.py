"""Judges whether one array is close to the right one."""

import math
from typing import Any, NamedTuple, Optional

import numpy as np

from dlbench.checking.arrays import Array, kind_of, library, median, rms, together, widened
from dlbench.checking.tolerances import ELEMENT_ALLOWANCE, EXACT, Precision, precision_of
from dlbench.specs.tensors import volume

_LEAST_MASK = 5e3  # Attention masks are -1e4 or less.


class Judgement(NamedTuple):
    error: Optional[float]  # The largest relative L2 error, where the outputs allow one.
    fault: Optional[str]


AGREED = Judgement(0.0, None)


def relative_error(result: Any, expected: Any, least_size: float = 0.0) -> float:
    """Gives the L2 error of the finite values or, for whole numbers, the share that differ."""
    ours, theirs = together(result, expected)
    if kind_of(theirs) not in "fc":
        return int((ours != theirs).sum()) / max(1, volume(theirs.shape))
    finite = library(theirs).isfinite(theirs)
    if not finite.any():
        return 0.0
    ours, theirs = widened(ours[finite]), widened(theirs[finite])
    error = rms(abs(ours - theirs)) / (max(rms(abs(theirs)), least_size) or 1.0)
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
    if whole.fault:
        return whole
    worst = float((difference / expected.clip(min=floor)).max())
    element = judge_error(worst, ELEMENT_ALLOWANCE * limit, "an element with a relative error")
    return Judgement(whole.error, element.fault)


def judge_within(result: Any, expected: Any, limit: float) -> Judgement:
    """Judges by a limit that a study of the code has given, and not by the dtypes."""
    precision = precision_of("float32")._replace(limit=limit) if limit else EXACT
    return judge_arrays(Array(result, ""), Array(expected, ""), precision)


def judge_arrays(result: Array, expected: Array, precision: Precision) -> Judgement:
    ours, theirs = together(result.values, expected.values)
    if ours.shape != theirs.shape:
        return Judgement(None, f"the shape {tuple(ours.shape)} instead of {tuple(theirs.shape)}")
    kinds, xp = {kind_of(ours), kind_of(theirs)}, library(ours)
    if not kinds <= set("biufc"):
        return AGREED if np.array_equal(ours, theirs) else Judgement(None, "other values")
    differs = (ours != theirs) & ~(xp.isnan(ours) & xp.isnan(theirs))
    if not differs.any():
        return AGREED
    if precision is EXACT:
        return _first_of(differs, ours, theirs)
    finite = xp.isfinite(ours) & xp.isfinite(theirs)
    if (differs & ~finite).any():
        return Judgement(None, "NaN or infinity in other places")
    with np.errstate(all="ignore"):
        wide = widened(theirs)
        difference, magnitude = abs(widened(ours) - wide), abs(wide)
        if kinds & set("biu"):  # The other side must round to it, as far as its type can count.
            wrong = (difference >= 0.5) & (magnitude < 1 / precision.unit)
            if wrong.any():
                return _first_of(wrong, ours, theirs)
        return _within_rounding(difference[finite], magnitude[finite], precision)


def _first_of(wrong: Any, ours: Any, theirs: Any) -> Judgement:
    at = tuple(map(int, library(wrong).argwhere(wrong)[0])) if wrong.ndim else ()
    where = f" at {list(at)} ({int(wrong.sum())} of {volume(wrong.shape)} differ)" if at else ""
    return Judgement(None, f"{ours[at]} instead of {theirs[at]}{where}")


def _within_rounding(difference: Any, magnitude: Any, precision: Precision) -> Judgement:
    """Takes the scale from the expected values, in such a way that large ones hide no others."""
    limit, unit = precision.limit, precision.unit
    masks, least = _masks(difference, magnitude, unit), 0.0
    if masks.any() and not masks.all():
        # What is left may be nothing but noise around zero, which has no scale of its own.
        difference, magnitude, least = difference[~masks], magnitude[~masks], 1.0
    peak = float(magnitude.max())
    size = max(peak * rms(magnitude / peak), least) if peak else 1.0
    # The rounding of the largest values can reach any other, as in a Fourier transform.
    spill = peak * max(4 * unit, limit / 400) / (ELEMENT_ALLOWANCE * limit)
    is_even = 2 * int((magnitude >= size / 4).sum()) > len(magnitude) + 1  # That spares the median.
    floor = size if is_even else min(size, max(4 * median(magnitude), spill, 1.0))
    return judge_difference(difference, magnitude, limit, size, floor)


def _masks(difference: Any, magnitude: Any, unit: float) -> Any:
    """Finds the huge values that are right to the last digit, far above all that are not."""
    inexact = magnitude[difference > unit * magnitude]
    masks = magnitude >= max(_LEAST_MASK, 100 * float(inexact.max()) if len(inexact) else math.inf)
    # A peak or two of a spectrum can be right by luck, and its rounding still be in the rest.
    lucky = masks.sum() <= 2 and magnitude.max() * unit < 0.5
    return library(masks).zeros_like(masks) if lucky else masks
