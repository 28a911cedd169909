"""Rows in each of the formats that `--format` names."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence

from dlbench.report.layout import describe_machine, lay_out
from dlbench.report.markdown import escape, render_markdown
from dlbench.report.terminal import render_table, wrap
from dlbench.results.columns import Cell, FlatRow, flatten
from dlbench.results.records import Header
from dlbench.results.rows import Row

Run = tuple[Header, Sequence[Row]]


def render(runs: Sequence[Run], form: str, colour: bool = False) -> Iterator[str]:
    """Lines without their ends."""
    rows = [row for _, own in runs for row in own]
    if form == "jsonl":
        yield from json_lines(map(flatten, rows))
    elif form == "csv":
        yield from csv_lines(list(map(flatten, rows)))
    else:
        tables = [(header, table) for header, own in runs for table in lay_out(own)]
        for position, (header, table) in enumerate(tables):
            if position and not tables[position - 1][1].leads:
                yield ""
            yield from render_markdown(table) if form == "markdown" else render_table(table, colour)
            machine = f"Machine: {describe_machine(header)}"
            if not table.leads:
                yield from [f"- {escape(machine)}"] if form == "markdown" else wrap(machine)


def json_lines(rows: Iterable[FlatRow]) -> Iterator[str]:
    return map(json.dumps, rows)


def csv_lines(rows: Sequence[FlatRow]) -> Iterator[str]:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if rows:
        yield _csv_line(columns)
    for flat in rows:
        yield _csv_line([flat.get(name) for name in columns])


def _csv_line(cells: Sequence[Cell]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_csv_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return str(cell).lower()
    # A spreadsheet would run such text as a formula.
    if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r")):
        return "'" + cell
    return cell
