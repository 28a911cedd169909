"""A table as text without formatting, which the terminal, Markdown and the page each lay out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from dlbench.report.cases import printable
from dlbench.results.rows import Row


class Caution(str):
    """A note that changes what to believe or to do about a run. Others need `--verbose`."""

    __slots__ = ()


def plain_notes(notes: Iterable[str]) -> list[str]:
    """Makes notes printable, and keeps the cautions among them known."""
    return [type(note)(printable(note)) for note in notes]


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Row], str] = lambda row: ""
    left: bool = False  # Its alignment.
    brief: bool = False  # A decision rests on it, so the short table has it too.
    # Where a terminal is too narrow, it moves to a second panel, or follows others that do.
    overflow: Literal["stays", "moves", "follows"] = "stays"
    panel: int = 2  # The one that it moves to.
    dispensable: int = 0  # If its panel is still too wide, the highest of these is left out first.
    note: Callable[[Row], str] | None = None  # What it means, given a row that has it.


@dataclass(frozen=True)
class Line:
    name: str
    cells: list[str]  # One for each column; empty for a row without a time.
    status: str = "ok"
    reason: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[Line]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    sections: list[Section]
    notes: list[str]
    has_footer: bool = True  # Not if another table of the same rows has it.
    divides_rows: bool = False  # Each of its columns has the parts of one row.
    name_width: int = 26  # On a terminal, a longer name gets a line of its own.
    least_name_width: int = 16  # Columns move, or are left out, to leave the names that much.

    @property
    def cautions(self) -> list[str]:
        return [note for note in self.notes if isinstance(note, Caution)]

    @property
    def lines(self) -> list[Line]:
        return [line for section in self.sections for line in section.lines]

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]
