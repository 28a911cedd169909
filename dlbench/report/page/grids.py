"""The page's tables. They have the terminal's figures, with a column for each thing to sort by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dlbench.report.cells import fill_columns
from dlbench.report.layout import Table, describe_case, grouped, who
from dlbench.report.notes import write_notes
from dlbench.results.rows import Row


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: Sequence[str] = ()


def _without_empty_columns(grid: Grid) -> Grid:
    kept = [n for n in range(len(grid.columns)) if any(row[n] for row in grid.rows)]
    rows = [[row[n] for n in kept] for row in grid.rows]
    return Grid(grid.title, [grid.columns[n] for n in kept], rows, grid.notes)


def from_table(table: Table, section_heading: str, line_heading: str) -> Grid:
    rows = [
        [
            section.title,
            line.name,
            *(line.cells or [""] * len(table.columns)),
            "" if line.cells else f"{line.status}: {line.reason}",
        ]
        for section in table.sections
        for line in section.lines
    ]
    columns = [section_heading, line_heading, *table.columns, "failure"]
    return _without_empty_columns(Grid(table.title, columns, rows, table.notes))


def results(rows: Sequence[Row]) -> Iterator[Grid]:
    finished = [row for row in rows if row.status == "ok"]
    for own in grouped(finished, lambda row: row.entry.benchmark).values():
        given = [row.entry.parameters for row in own]
        keys = dict.fromkeys(key for facts in given for key in facts)
        columns = [
            (key.replace("_", " "), values)
            for key in keys
            if len(set(values := [str(facts.get(key, "")) for facts in given])) > 1
        ]
        columns += [("framework", list(map(who, own))), *fill_columns(own).items()]
        if len({row.baseline for row in own}) > 1:
            columns.append(("baseline", [row.baseline or "" for row in own]))
        columns.append(("route", [row.route or "" for row in own]))
        lines = [list(line) for line in zip(*(cells for _, cells in columns), strict=True)]
        notes = write_notes(own, with_routes=False)
        title = describe_case(own)[0]
        yield _without_empty_columns(Grid(title, [name for name, _ in columns], lines, notes))


def failures(rows: Sequence[Row]) -> Iterator[Grid]:
    lines = [
        [
            describe_case([row])[0],
            row.entry.label,
            row.status,
            row.reason or "",
        ]
        for row in rows
        if row.status != "ok"
    ]
    if lines:
        yield Grid("Rows without a time", ["case", "framework", "status", "reason"], lines)
