"""Draws a chart with matplotlib."""

import io
import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

# Its notes on fonts and on a home folder that cannot be written would reach the user's terminal.
logging.getLogger("matplotlib").setLevel(logging.ERROR)

import numpy as np  # noqa: E402
from matplotlib import style  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.patches import Patch  # noqa: E402

from dlbench.report.charts.chart import Chart, Panel, Series  # noqa: E402
from dlbench.report.charts.palette import Look, colour_of, looks  # noqa: E402
from dlbench.report.charts.scales import set_scale, wrapped  # noqa: E402

WIDE, NARROW = 9.0, 4.4  # Inches. A narrow chart has its panels one above another.
_MOST_VECTORS = 1000  # A panel with more points holds them as a picture, which stays small.
_MOST_IN_LEGEND = 24
_GREY = "#555555"
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||")
_STYLE = {
    "font.family": ["DejaVu Sans", "Verdana", "sans-serif"],
    "font.size": 9,
    "text.parse_math": False,  # A label's $ is a dollar sign.
    "svg.fonttype": "none",
    "axes.axisbelow": True,
    "axes.edgecolor": "#999999",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "hatch.linewidth": 0.7,
    "agg.path.chunksize": 300,
}

Looks = dict[tuple[str, str], Look]


def draw(chart: Chart, kinds: Sequence[str], width: float = WIDE) -> list[bytes]:
    """Draws a chart as `svg` or `png`, whatever the user's own matplotlib settings are."""
    salt = {
        "svg.hashsalt": f"dlbench {width}"
    }  # The two widths of a chart share a page, and no id.
    with style.context(["default", _STYLE, salt]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of glyphs that only the browser's fonts have.
        figure, files = _figure(chart, width), [io.BytesIO() for _ in kinds]
        for kind, file in zip(kinds, files, strict=True):
            unstamped = dict.fromkeys(
                ["Creator", "Date", "Format", "Type"] if kind == "svg" else []
            )
            figure.savefig(file, format=kind, dpi=160, metadata=unstamped)
        return [file.getvalue() for file in files]


def _figure(chart: Chart, width: float = WIDE) -> Figure:
    is_wide, letters = width == WIDE, round(12.5 * width)
    known = looks(series for panel in chart.panels for series in panel.series)
    sideways = chart.style in ("dots", "bars", "stacks")
    categories = [
        wrapped(text, 36, 4) if is_wide else wrapped(text, 20, 5)
        for text in chart.panels[0].along.categories
    ]
    height = 3.1
    if sideways:
        marks = 2 if chart.style == "stacks" else _crowd(chart.panels[0])
        lines = max(text.count("\n") + 1 for text in categories)
        height = 0.7 + len(categories) * (0.12 + max(0.15 * lines, 0.11 * marks))
    listed = list(dict.fromkeys(name for name, _ in known))
    listed = [] if _names_its_lines(chart.panels[0], known) else listed
    names = [wrapped(name, 44, 2) for name in listed[:_MOST_IN_LEGEND]]
    legend = "\n".join(names).split("\n")
    columns = max(1, letters // (max(map(len, legend)) + 9))
    title = wrapped(chart.title, round(0.85 * letters), 3 if is_wide else 5)
    caption = wrapped(chart.caption, 150, 5) if is_wide else ""
    shape = (1, len(chart.panels)) if is_wide else (len(chart.panels), 1)
    height *= shape[0]
    height += 0.2 * (title.count("\n") + 2 + math.ceil(len(legend) / columns))
    foot = 0.15 * len(caption.splitlines())
    whole = Figure((width, height + foot), layout="constrained")
    figure: Any = whole
    if caption:
        parts: Any = whole.subfigures(2, height_ratios=[height, foot])
        figure, below = parts
        below.text(0.01, 0.1, caption, fontsize=7.5, color=_GREY, va="bottom")
    figure.suptitle(title, x=0.01, ha="left", fontsize=10, fontweight="bold")
    handles: dict[str, Any] = {}
    grid = figure.subplots(*shape, sharey=sideways and is_wide, squeeze=False)
    for axes, panel in zip(grid.flat, chart.panels, strict=True):
        if chart.style == "stacks":
            handles = _stacks(axes, panel)
        else:
            handles = {**_marks(axes, panel, chart.style, known), **handles}
        if sideways:
            _dress_sideways(axes, panel, categories)
        else:
            _dress_upright(axes, panel, 6 if is_wide else 3)
        view = None if chart.style == "stacks" else _view(panel)
        set_scale(axes, "x" if sideways else "y", panel.values, view, is_wide)
    if names:
        unnamed = len(listed) - len(names)
        figure.legend(
            [handles[name] for name in listed[: len(names)]],
            names,
            title=f"{unnamed} more are not named here" if unnamed else None,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            handlelength=3.2 if chart.style == "lines" else 1.6,
        )
    return whole


def _names_its_lines(panel: Panel, known: Looks) -> bool:
    """Whether each series is a category of its own, and so needs neither a lane nor a legend."""
    return list(panel.along.categories) == [name for name, _ in known]


def _crowd(panel: Panel) -> int:
    """The most marks in one category."""
    places = [int(place) for series in panel.series for place, _ in series.points]
    return int(np.bincount(places).max())


def _columns(series: Series) -> tuple[Any, Any, Any, Any]:
    """A missing end becomes NaN, and is not drawn."""
    table = [(place, item.value, item.low, item.high) for place, item in series.points]
    places, values, lows, highs = np.array(table, float).reshape(-1, 4).T
    return places, values, lows, highs


def _marks(axes: Any, panel: Panel, kind: str, known: Looks) -> dict[str, Any]:
    handles = {}
    count = sum(len(series.points) for series in panel.series)
    many = count > _MOST_VECTORS
    for series in panel.series:
        look = known[series.name, series.framework]
        places, values, lows, highs = _columns(series)
        hollow = bool(look.variant % 2)
        marker = {
            "color": look.colour,
            "marker": look.marker,
            "markersize": 2 if many else 3.5 if count > 150 else 5,
            "markerfacecolor": "white" if hollow else look.colour,
            "linestyle": look.dashes if kind == "lines" else "none",
            "linewidth": 1.3,
            "rasterized": many,
        }
        if kind in ("dots", "bars"):
            step = 0.8 / len(known)
            if not _names_its_lines(panel, known):
                lane = list(known).index((series.name, series.framework))
                places = places + step * (lane - (len(known) - 1) / 2)
            colour = look.colour if kind == "dots" else "#000000"
            if kind == "bars":  # A white edge keeps the line in sight on a dark bar.
                axes.hlines(places, lows, highs, "white", linewidth=3.2, zorder=3)
            axes.hlines(places, lows, highs, colour, linewidth=1.2, zorder=3)
        else:
            # One line, broken by NaN, is drawn far sooner than a line for each.
            ends = np.column_stack([lows, highs, np.full_like(lows, np.nan)]).ravel()
            ink = {"color": look.colour, "alpha": 0.25 if many else 0.7, "rasterized": many}
            axes.plot(np.repeat(places, 3), ends, linewidth=1, **ink)
        if kind == "bars":
            fill = _fill(look.colour, look.variant)
            handles[series.name] = axes.barh(places, values, step * 0.85, **fill)
        elif kind == "dots":
            [handles[series.name]] = axes.plot(values, places, zorder=4, **marker)
        else:
            [handles[series.name]] = axes.plot(places, values, **marker)
    return handles


def _fill(colour: str, variant: int) -> dict[str, Any]:
    hatch = _HATCHES[variant % len(_HATCHES)]
    return {"facecolor": "white" if hatch else colour, "edgecolor": colour, "hatch": hatch}


def _stacks(axes: Any, panel: Panel) -> dict[str, Any]:
    """A part is told by its hatching, so that the colour stays the framework's."""
    parts = list(dict.fromkeys(series.name for series in panel.series))
    ends = np.zeros(len(panel.along.categories))
    for series in panel.series:
        places, values, _, _ = _columns(series)
        places = places.astype(int)
        fill = _fill(colour_of(series.framework), parts.index(series.name))
        axes.barh(places, values, 0.65, ends[places], **fill)
        ends[places] += values
    return {part: Patch(**_fill(_GREY, variant)) for variant, part in enumerate(parts)}


def _view(panel: Panel) -> tuple[float, float]:
    """The most that may be shown. A far wider interval runs off the edge, and flattens nothing."""
    shown = [item for series in panel.series for _, item in series.points]
    values = [item.value for item in shown]
    values += [value for guide in panel.guides for _, value in guide.points]
    values += [] if panel.level is None else [panel.level]
    low, high = min(values), max(values)
    if panel.values.log:
        return low / 3, high * 3
    signed = any(min(item.value, item.low or 0) < 0 for item in shown)
    return low - high / 2 if signed else low / 2, 1.6 * high


def _dress_sideways(axes: Any, panel: Panel, categories: list[str]) -> None:
    if panel.level is not None:
        axes.axvline(panel.level, color=_GREY, linewidth=0.9)
    for place in range(1, len(categories), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    axes.set_yticks(range(len(categories)), categories)
    axes.tick_params(axis="y", length=0, labelcolor="black")
    axes.set_ylim(len(categories) - 0.5, -0.5)


def _dress_upright(axes: Any, panel: Panel, most_names: int) -> None:
    if panel.level is not None:
        axes.axhline(panel.level, color=_GREY, linewidth=0.9)
    for guide in panel.guides:
        axes.plot(*zip(*guide.points, strict=True), color=_GREY, linewidth=1)
        where = {"xytext": (0, 5), "textcoords": "offset points", "ha": "right", "color": _GREY}
        axes.annotate(wrapped(guide.text, 40, 1), guide.points[-1], **where)
    axes.margins(y=0.1)
    set_scale(axes, "x", panel.along, is_wide=most_names > 3)
    if names := [wrapped(text, 20 if most_names > 3 else 14, 3) for text in panel.along.categories]:
        places = range(len(names) - 1, -1, -math.ceil(len(names) / most_names))  # From the newest.
        axes.set_xticks(places, [names[place] for place in places])
        axes.set_xlim(-0.4, len(names) - 0.6)
