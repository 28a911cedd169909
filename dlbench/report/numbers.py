"""Numbers with only the digits that their intervals support."""

import math

from dlbench.stats.intervals import Estimate

_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_WIDE_FACTOR = 1.5
_MOST_PLACES = 8
_ABSURD_FACTOR = 100  # An interval that reaches further each way says nothing, and is not shown.


def significant(value: float, digits: int) -> str:
    """Writes a number without an exponent, and with every digit before its point."""
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits - 1}e}"))))
    return f"{value:.{max(0, digits - 1 - magnitude)}f}"


def spread(estimate: Estimate) -> float | None:
    """The interval's half-width, relative to the value."""
    if estimate.low is None or estimate.high is None:
        return None
    return (estimate.high - estimate.low) / 2 / estimate.value


def is_wide(estimate: Estimate) -> bool:
    """Whether an interval's ends are so unequally far that one ± would misplace both."""
    return estimate.high is not None and estimate.high > _WIDE_FACTOR * estimate.value


def uncertainty(estimate: Estimate) -> str:
    """A percentage, or the factor by which a wide interval reaches each way, rounded up."""
    if estimate.high is None or not is_wide(estimate):
        return percent(spread(estimate))
    if (factor := estimate.high / estimate.value) > _ABSURD_FACTOR:
        return "?"
    return f"×/÷{math.ceil(factor) if factor > 9.9 else math.ceil(10 * factor) / 10}"


def with_uncertainty(text: str, estimate: Estimate) -> str:
    figure = uncertainty(estimate)
    return f"{text} {'' if figure[:1] in ('', '×') else '±'}{figure}".rstrip()


def supported_digits(estimate: Estimate) -> int:
    relative = spread(estimate)
    return 2 if relative is None or relative >= 0.1 else 3 if relative >= 0.002 else 4


def unit_for(time_s: float) -> tuple[float, str]:
    """The largest that leaves at least 1: its length in seconds, and its name."""
    return next((unit for unit in _UNITS if time_s >= unit[0]), _UNITS[-1])


def duration(time_s: float, digits: int = 2) -> str:
    scale, unit = unit_for(float(f"{time_s:.{max(digits, 3) - 1}e}"))
    return f"{significant(time_s / scale, digits)} {unit}"


def size(size_bytes: int) -> str:
    """Rounded, in the largest binary unit that leaves at least 1."""
    power = min(4, max(0, (int(size_bytes * 1.024).bit_length() - 1) // 10))
    unit = ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{significant(size_bytes / 1024**power, 2) if power else size_bytes} {unit}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return f"{100 * share:.1f}%" if share < 0.0995 else f"{100 * share:.0f}%"


def quality(value: float) -> str:
    """Rounded down, so that it never seems to reach a limit that it misses."""
    return f"{math.floor(value * 1000 + 1e-3) / 1000:.3f}"


def ratio_with_interval(ratio: Estimate) -> str:
    if ratio.low is None or ratio.high is None:
        return significant(ratio.value, 2)
    if ratio.low < 1 < ratio.high and ratio.high > _ABSURD_FACTOR * ratio.value:
        return significant(ratio.value, 2)
    width = max(ratio.high - ratio.low, 1e-9)
    most = 1 if ratio.value >= 10 else 3
    places = max(min(most, 1 - math.floor(math.log10(width * 5))), 0 if ratio.value >= 10 else 2)
    places = max(places, 1 - math.floor(math.log10(ratio.value)))
    # An interval that leaves out 1 must be seen to.
    if (gap := max(ratio.low - 1, 1 - ratio.high)) > 0:
        places = max(places, min(_MOST_PLACES, -math.floor(math.log10(gap))))
    # The lower bound keeps a digit, so as not to read as zero.
    low_places = max(places, -math.floor(math.log10(ratio.low))) if ratio.low > 0 else places
    # Rounded outward: the printed interval is never narrower than the real one.
    low = math.floor(ratio.low * 10**low_places) / 10**low_places
    high = math.ceil(ratio.high * 10**places) / 10**places
    return f"{ratio.value:.{places}f} [{low:.{low_places}f}, {high:.{places}f}]"


def ratio_in_brief(ratio: Estimate) -> str:
    """Writes a ratio with its interval as the factor's distance above 1, rounded up."""
    text = significant(ratio.value, min(3, supported_digits(ratio)))
    if ratio.high is None or is_wide(ratio):
        return with_uncertainty(text, ratio)
    return f"{text} ±{math.ceil(100 * (ratio.high / ratio.value - 1))}%"


def times(ratio: Estimate) -> str:
    """Writes a ratio as a sentence has it."""
    value, _, interval = ratio_with_interval(ratio).partition(" ")
    return f"{value}× {interval}".rstrip()


def share_with_interval(share: Estimate) -> str:
    if share.low is None or share.high is None or share.high - share.low > _ABSURD_FACTOR:
        return f"{share.value:z.0%}"
    return f"{share.value:z.0%} [{math.floor(100 * share.low)}, {math.ceil(100 * share.high)}]"
