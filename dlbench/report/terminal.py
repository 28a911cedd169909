"""The table for a terminal, within 80 columns."""

import functools
import textwrap
from dataclasses import replace

from dlbench.report.layout import Line, Table

WIDTH = 80
_LEFT_ALIGNED = ("ratio [95%]", "verdict")
_DISPENSABLE = ("first", "roof", "±")  # Dropped in this order if the table would not fit.
# A table that has any of these and would not fit shows them, and `first`, in a second panel.
_APART: tuple[str, ...] = ("memory", "total", "mean batch", "input wait", "to target")
_APART += ("p90", "p99", "serialise", "transfer", "deserialise", "connect")
_APART += ("scaling", "compute", "exposed", "wait", "bare")
_LEAST_NAME_WIDTH = 16
_COLOURS = {
    "faster": "32",
    "slower": "31",
    "REGRESSION": "1;31",
    "unclear": "33",
    "unsupported": "2",
}


def wrap(text: str, first: str = "", rest: str = "  ") -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def render_table(table: Table, colour: bool) -> list[str]:
    lines = [line for section in table.sections for line in section.lines]
    widths = {
        name: max([len(name)] + [len(line.cells[index]) for line in lines if line.cells])
        for index, name in enumerate(table.columns)
    }
    panels = [(table, widths)]
    too_wide = _LEAST_NAME_WIDTH + sum(widths.values()) + len(widths) > WIDTH
    if too_wide and widths.keys() & _APART:
        apart = {name: widths.pop(name) for name in table.columns if name in (*_APART, "first")}
        timed = [
            replace(section, lines=own)
            for section in table.sections
            if (own := [line for line in section.lines if line.cells])
        ]
        panels.append((replace(table, sections=timed), apart))
    text = [*(_paint(part, "1", colour) for part in wrap(table.title)), *[""] * bool(table.title)]
    for panel, own_widths in panels:
        text += [*_render_panel(panel, own_widths, colour), ""]
    return [*text, *(part for note in table.notes for part in wrap(note))]


def _paint(text: str, code: str | None, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour and code else text


def _render_panel(table: Table, widths: dict[str, int], colour: bool) -> list[str]:
    paint = functools.partial(_paint, colour=colour)
    lines = [line for section in table.sections for line in section.lines]
    longest = max(len(line.name) for line in lines) + 2

    def room(gap: int) -> int:
        return WIDTH - sum(width + gap for width in widths.values())

    least = min(longest, _LEAST_NAME_WIDTH)
    for name in _DISPENSABLE:
        if room(1) < least:
            widths.pop(name, None)
    gap = 2 if room(2) >= least else 1
    name_width = max(2, min(longest, room(gap), table.name_width))
    fits = room(gap) >= name_width  # Only absurdly wide intervals do not.

    def join(name: str, cells: list[str]) -> str:
        parts = [name.ljust(name_width)]
        for column, cell in zip(table.columns, cells, strict=True):
            if column in widths:
                padded = (str.ljust if column in _LEFT_ALIGNED else str.rjust)(cell, widths[column])
                parts.append(padded.replace(cell, paint(cell, _COLOURS.get(cell))))
        return (" " * gap).join(parts).rstrip()

    def render(line: Line) -> list[str]:
        name, above = "  " + line.name, []
        if len(name) > name_width:
            name, above = "", wrap(line.name, "  ")
        if line.cells and not fits:
            return [*above, *wrap("  ".join(line.cells), name + "  ", "    ")]
        if line.cells:
            return [*above, join(name, line.cells)]
        indent = " " * (name_width + gap)
        failure = wrap(f"{line.status}: {line.reason}", name.ljust(len(indent)), indent)
        status = paint(line.status, _COLOURS.get(line.status, "31"))
        return [*above, failure[0].replace(f" {line.status}:", f" {status}:", 1), *failure[1:]]

    text = [paint(join("", table.columns), "1")] if table.columns and fits else []
    for section in table.sections:
        text += wrap(section.title, rest=" ")
        text += [part for line in section.lines for part in render(line)]
    return text
