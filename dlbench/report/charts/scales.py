"""An axis's scale, ticks and their text."""

import math
import textwrap
from typing import Any

from matplotlib import ticker

from dlbench.report import numbers
from dlbench.report.cases import printable
from dlbench.report.charts.chart import Axis, Unit

_MOST_TICKS = 7
# Ticks for ratios, from the finest to the coarsest.
_RATIOS = [
    *(
        [1 + step * n for n in range(-9, 10)]
        for step in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
    ),
    [0.25, 0.33, 0.5, 0.6, 0.8, 1, 1.2, 1.5, 2, 3, 4],
    [0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10],
    [first * 10.0**power for power in range(-3, 4) for first in (1, 2, 5)],
    *([base**power for power in range(-9, 10)] for base in (10.0, 1000.0)),
]


def wrapped(text: str, width: int, lines: int) -> str:
    """Too long a text loses its middle, since labels often differ only at their ends."""
    parts = textwrap.wrap(printable(text), width)
    if len(parts) > lines:
        parts = [*parts[: lines - 1], "…" + printable(text)[1 - width :]]
    return "\n".join(parts)


def tick_text(value: float, unit: Unit) -> str:
    if unit == "seconds" and value:
        scale, name = numbers.unit_for(abs(value) * 1.000001)
        return f"{value / scale:.4g} {name}"
    if unit == "bytes":
        return numbers.size(round(value)).replace(".0 ", " ")
    if unit == "count":
        return str(ticker.EngFormatter(sep=" ")(value))
    if unit == "error" and value < 1e-3:
        return f"{value:.0e}"
    if unit == "share":
        return f"{100 * value:.4g}%"
    return f"{value:z.6g}" + ("×" if unit == "ratio" else "")


def _ratio_ticks(low: float, high: float, most: int) -> list[float]:
    """Chooses ticks, which may reach past the view so that each side of 1 has one."""
    for ticks in _RATIOS:
        below, above = [tick for tick in ticks if tick < 1], [tick for tick in ticks if tick > 1]
        ends = (min(low, below[-1]) if low < 1 else low, max(high, above[0]) if high > 1 else high)
        shown = [tick for tick in ticks if ends[0] <= tick <= ends[1]]
        if ticks[0] <= low and high <= ticks[-1] and len(shown) <= most:
            break
    return shown


def _locator(axis: Axis, low: float, high: float, most: int) -> ticker.Locator:
    if axis.ticks:
        return ticker.FixedLocator(axis.ticks[:: math.ceil(len(axis.ticks) / most)])
    if not axis.log or high < 4 * low:
        return ticker.MaxNLocator(most - 2, steps=[1, 2, 2.5, 5, 10])
    if axis.unit == "bytes":
        return ticker.LogLocator(2 if high < 64 * low else 4, numticks=most)
    steps = (1, 2, 5) if high < (100 if most > 5 else 30) * low else (1,)
    return ticker.LogLocator(subs=steps, numticks=most)


def set_scale(
    axes: Any, side: str, axis: Axis, most: tuple[float, float] | None = None, is_wide: bool = True
) -> None:
    """Scales the x or y axis, after the data is drawn."""
    scale = getattr(axes, f"{side}axis")
    if axis.log:
        axes.set(**{f"{side}scale": "log"})
    axes.autoscale_view()
    if most:
        low, high = scale.get_view_interval()
        axes.set(**{f"{side}lim": (max(low, most[0]), min(high, most[1]))})
    (low, high), count = scale.get_view_interval(), _MOST_TICKS if is_wide or side == "y" else 5
    if axis.unit == "ratio" and axis.log and (ticks := _ratio_ticks(low, high, count)):
        axes.set(**{f"{side}lim": (min(low, ticks[0]), max(high, ticks[-1]))})
        scale.set_major_locator(ticker.FixedLocator(ticks))
    else:
        scale.set_major_locator(_locator(axis, low, high, count))
    scale.set_minor_locator(ticker.NullLocator())
    scale.set_major_formatter(lambda value, _: tick_text(value, axis.unit))
    scale.set_label_text(wrapped(axis.label, 48 if is_wide else 34, 2))
    scale.grid(color="#E4E4E4", linewidth=0.6)
