"""The table for a terminal, within 80 columns."""

import io
import itertools
import textwrap
from collections.abc import Iterable
from typing import Literal

from rich import table as rich_table
from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from dlbench.report.table import Line, Section, Table

WIDTH = 80
_STYLES = {
    **dict.fromkeys(["slower", "too inexact"], "red"),
    **dict.fromkeys(["unclear", "unverified"], "yellow"),
    "faster": "green",
    "REGRESSION": "bold red",
}

Widths = dict[int, int]  # Of the columns in one panel, by their place in the table.


def wrap(text: str, first: str = "", rest: str = "  ") -> list[str]:
    """Wraps text by cells of the terminal, of which a CJK character takes two."""
    padded = text if text.isascii() else "".join("\0" * (cell_len(c) - 1) + c for c in text)
    lines = textwrap.wrap(
        padded, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    return [line.replace("\0", "") for line in lines]


def render_table(table: Table, colour: bool) -> list[str]:
    filled = [line.cells for line in table.lines if line.cells]
    widths = {
        n: max(map(cell_len, cells))
        for n, cells in enumerate(zip(table.headings, *filled, strict=True))
    }
    further: dict[int, Widths] = {}
    if _room(widths, 1) < table.least_name_width and any(
        c.overflow == "moves" for c in table.columns
    ):
        for n, column in enumerate(table.columns):
            if column.overflow != "stays":
                further.setdefault(column.panel, {})[n] = widths.pop(n)
    text = [_paint(part, "bold", colour) for part in wrap(table.title)] + (
        [""] if table.title else []
    )
    text += [*_panel(table, table.sections, widths, colour), ""]
    for _, moved in sorted(further.items()):
        timed = [
            Section(section.title, [line for line in section.lines if line.cells])
            for section in table.sections
        ]
        text += [*_panel(table, [section for section in timed if section.lines], moved, colour), ""]
    return [*text, *render_notes(table.notes)]


def render_notes(notes: Iterable[str]) -> list[str]:
    return [line for note in notes for line in wrap(note)]


def joined(blocks: Iterable[list[str]]) -> list[str]:
    """Puts one empty line between blocks of lines."""
    lines: list[str] = []
    for block in filter(None, blocks):
        lines += ([""] if lines and lines[-1] else []) + block
    return lines


def _room(widths: Widths, gap: int) -> int:
    """Counts the cells that are left for the rows' names."""
    return WIDTH - sum(width + gap for width in widths.values())


def _paint(text: str, style: str, colour: bool) -> str:
    return Style.parse(style).render(text, color_system=ColorSystem.STANDARD if colour else None)


def _panel(table: Table, sections: list[Section], widths: Widths, colour: bool) -> list[str]:
    """Rich lays out the figures. Titles and failures span the columns, so they go in between."""
    lines = [line for section in sections for line in section.lines]
    longest = max(cell_len(line.name) for line in lines) + 2
    least = min(longest, table.least_name_width)
    for n in sorted(widths, key=lambda n: -table.columns[n].dispensable):
        if table.columns[n].dispensable and _room(widths, 1) < least:
            del widths[n]
    gap = 2 if _room(widths, 2) >= least else 1
    name_width = max(2, min(longest, _room(widths, gap), table.name_width))
    fits = _room(widths, gap) >= name_width  # Only absurdly wide intervals do not.

    def beside(line: Line) -> str:
        return f"  {line.name}" if cell_len(line.name) + 2 <= name_width else ""

    grid = rich_table.Table(box=None, padding=(0, 0, 0, gap), pad_edge=False, header_style="bold")
    grid.add_column(width=name_width)
    for n, width in widths.items():
        column = table.columns[n]
        grid.add_column(
            Text(column.heading), width=width, justify="left" if column.left else "right"
        )
    for line in (line for line in lines if line.cells):
        grid.add_row(
            Text(beside(line)),
            *(Text(line.cells[n], _STYLES.get(line.cells[n], "")) for n in widths),
        )
    laid_out = iter(_lines_of(grid, colour) if widths and fits else [])

    text = list(itertools.islice(laid_out, 1))
    for section in sections:
        text += wrap(section.title, rest=" ")
        for line in section.lines:
            text += [] if beside(line) else wrap(line.name, "  ")
            if line.cells:
                text += (
                    [next(laid_out)]
                    if fits
                    else wrap("  ".join(line.cells), f"{beside(line)}  ", "    ")
                )
                continue
            indent = " " * (name_width + gap)
            first, *rest = wrap(f"{line.status}: {line.reason}", indent, indent)
            status = _paint(line.status, "dim" if line.status == "unsupported" else "red", colour)
            first = first.lstrip().replace(line.status, status, 1)
            text += [beside(line) + indent[cell_len(beside(line)) :] + first, *rest]
    return text


def _lines_of(grid: rich_table.Table, colour: bool) -> list[str]:
    file = io.StringIO()
    system: Literal["standard"] | None = "standard" if colour else None
    Console(file=file, width=WIDTH, height=25, color_system=system, force_jupyter=False).print(grid)
    return [line.rstrip() for line in file.getvalue().splitlines()]
