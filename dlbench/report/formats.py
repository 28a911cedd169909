"""Rows in each of the formats that `--format` names."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence

from dlbench.report.breakdown import breakdown_table
from dlbench.report.explanation import explain
from dlbench.report.layout import Table, lay_out, printable
from dlbench.report.markdown import escape, render_markdown
from dlbench.report.terminal import render_table, wrap
from dlbench.results.breakdown import breakdowns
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
        blocks = [block for run in runs for block in _blocks(run, form == "markdown", colour)]
        for position, block in enumerate(blocks):
            yield from [""] * bool(position and blocks[position - 1][-1]) + block


def _blocks(run: Run, markdown: bool, colour: bool) -> Iterator[list[str]]:
    def lines(table: Table) -> list[str]:
        return render_markdown(table) if markdown else render_table(table, colour)

    header, rows = run
    machine = printable(f"Machine: {header.machine.in_brief}, {header.machine.system}")
    footer = [f"- {escape(machine)}"] if markdown else wrap(machine)
    for table in lay_out(rows):
        yield lines(table) + ([] if table.leads else footer)
    for steps in breakdowns(rows):
        yield lines(breakdown_table(steps))
        for finding in explain(steps):
            yield [escape(finding.text)] if markdown else wrap(finding.text, rest="")
            if finding.commands:  # Never wrapped, so that they can be pasted.
                yield [f"    {command}" for command in finding.commands]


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
