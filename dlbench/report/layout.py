"""What the terminal's table and the Markdown one both say, as text without formatting."""

import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from dlbench.report.cells import epoch_cells, fill_columns
from dlbench.report.notes import number_routes, route_of, write_notes
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.specs.settings import IMPLIED


@dataclass(frozen=True)
class Line:
    name: str
    cells: list[str]  # One for each column; empty for a row without a time.
    status: str
    reason: str


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[Line]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    sections: list[Section]
    notes: list[str]
    leads: bool = False  # It comes before another of the same rows, whose notes serve both.
    name_width: int = 26  # On a terminal, a longer name gets a line of its own.


def printable(text: str) -> str:
    """Text from a file must not move the cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)


def lay_out(rows: Sequence[Row]) -> list[Table]:
    whole = [row for row in rows if not row.entry.layers]  # A step's kernels have their own table.
    tables = []
    for benchmark, own in grouped(whole, lambda row: row.entry.benchmark).items():
        if taught := [
            row for row in own if row.training and row.training.epochs[0].loss is not None
        ]:
            tables.append(_epoch_table(benchmark, taught, _shared(own)))
        tables.append(_table(benchmark, own))
    return tables


def facts_of(row: Row, without: Container[str] = ()) -> dict[str, str]:
    return {key: str(value) for key, value in row.entry.parameters.items() if key not in without}


def _shared(rows: Sequence[Row], without: Container[str] = ()) -> dict[str, str]:
    first = rows[0].entry.parameters
    return {
        key: text
        for key, text in facts_of(rows[0], without).items()
        if all(row.entry.parameters.get(key) == first[key] for row in rows)
    }


def _phrase(facts: dict[str, str]) -> str:
    return printable(", ".join(f"{key.replace('_', ' ')} {value}" for key, value in facts.items()))


def describe_case(
    rows: Sequence[Row], without: Sequence[str] = ()
) -> tuple[str, Callable[[Row], str]]:
    """What all of the rows have in common, and a function that gives the rest of one's case."""
    shared, names = _shared(rows, without), {printable(row.entry.benchmark) for row in rows}

    def phrase(name: str, facts: dict[str, str]) -> str:
        told = {key: value for key, value in facts.items() if str(IMPLIED.get(key)) != value}
        return ": ".join(filter(None, [name, _phrase(told)]))

    def rest(row: Row) -> str:
        own = facts_of(row, [*shared, *without])
        return phrase(printable(row.entry.benchmark) * (len(names) > 1), own)

    return phrase(min(names) * (len(names) == 1), shared), rest


def who(row: Row, case: str = "") -> str:
    """A row's contestant, marked if nothing checked its output; and then `case`."""
    mark = " (self-reported)" if row.reported else "" if row.verified else " (unverified)"
    return row.entry.label + mark + f", {case}" * bool(case)


def _table(benchmark: str, rows: list[Row]) -> Table:
    shared = _shared(rows)
    columns = fill_columns(rows)
    routes = number_routes(rows)
    lines = {
        id(row): Line(
            printable(row.entry.name.removeprefix("transport="))
            + (f" ({routes[route]})" if (route := route_of(row)) else "")
            + " (self-reported)" * bool(row.reported),
            [cells[index] for cells in columns.values()] if row.status == "ok" else [],
            row.status,
            printable(row.reason or ""),
        )
        for index, row in enumerate(rows)
    }
    sections, several = [], len({row.entry.label for row in rows}) > 1
    for _, run in itertools.groupby(rows, lambda row: (row.group, row.entry.baseline)):
        rivals = list(run)
        own = {key: value for key, value in _shared(rivals).items() if key not in shared}
        if rivals[0].entry.name != rivals[0].entry.label and (several or benchmark != "grpc"):
            own = {"framework": rivals[0].entry.label, **own}
        sections.append(Section(_phrase(own), [lines[id(row)] for row in rivals]))
    notes = [printable(note) for note in write_notes(rows)]
    return Table(describe_case(rows)[0], list(columns), sections, notes)


def _epoch_table(benchmark: str, rows: list[Row], shared: dict[str, str]) -> Table:
    sections, columns = [], list[str]()
    for row in rows:
        lines = []
        for number, epoch in enumerate(row.training.epochs if row.training else [], 1):
            cells = epoch_cells(row, epoch)
            columns = columns or list(cells)
            lines.append(Line(f"epoch {number}", [cells.get(key, "") for key in columns], "ok", ""))
        title = ", ".join(
            filter(None, [printable(row.entry.label), _phrase(facts_of(row, shared))])
        )
        sections.append(Section(title, lines))
    return Table(f"{printable(benchmark)}, by epoch", columns, sections, [], leads=True)
