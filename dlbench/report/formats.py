"""Rows in each of the formats that `--format` names."""

import csv
import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from dlbench.report.breakdown import breakdown_table
from dlbench.report.cases import printable
from dlbench.report.explanation import explain
from dlbench.report.flat import flatten
from dlbench.report.gate import comment, conclusion
from dlbench.report.kinds.kind import Cell, FlatRow
from dlbench.report.kinds.registry import report_of
from dlbench.report.layout import lay_out
from dlbench.report.markdown import escape, render_markdown
from dlbench.report.table import Table
from dlbench.report.terminal import render_table, wrap
from dlbench.results.breakdown import breakdowns
from dlbench.results.gate import judge_run
from dlbench.results.records import Header
from dlbench.results.rows import Row

FLAT_FORMATS = ("csv", "jsonl")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
Run = tuple[Header, Sequence[Row]]


def render(runs: Sequence[Run], form: str, colour: bool = False) -> Iterator[str]:
    """Lines without their ends."""
    if form in FLAT_FORMATS:
        yield from flat_lines((flatten(row) for _, members in runs for row in members), form)
    else:
        blocks = [block for run in runs for block in _blocks(run, form, colour)]
        for position, block in enumerate(blocks):
            yield from ([""] if position and blocks[position - 1][-1] else []) + block


def table_lines(table: Table, form: str, colour: bool) -> list[str]:
    return render_markdown(table) if form == "markdown" else render_table(table, colour)


def _blocks(run: Run, form: str, colour: bool) -> Iterator[list[str]]:
    (header, rows), markdown = run, form == "markdown"
    if (gate := judge_run(rows)) and markdown:
        yield from comment(header, gate)
        return
    machine = printable(f"Machine: {header.machine.in_brief}, {header.machine.system}")
    footer = [f"- {escape(machine)}"] if markdown else wrap(machine)
    for table in lay_out(rows):
        yield table_lines(table, form, colour) + (footer if table.has_footer else [])
        yield from (
            [escape(text)] if markdown else wrap(text, rest="") for text in table.conclusions
        )
    if markdown and any(report_of(row).shows_command for row in rows):
        yield [f"    dlbench {printable(shlex.join(header.command))}"]
    for steps in breakdowns(rows):
        yield table_lines(breakdown_table(steps), form, colour)
        for finding in explain(steps):
            yield [escape(finding.text)] if markdown else wrap(finding.text, rest="")
            if finding.commands:  # Never wrapped, so that they can be pasted.
                yield [f"    {command}" for command in finding.commands]
    if gate:
        yield conclusion(gate)


def flat_lines(rows: Iterable[FlatRow], form: str) -> Iterator[str]:
    return map(json.dumps, rows) if form == "jsonl" else _csv_lines(list(rows))


def _csv_lines(rows: Sequence[FlatRow]) -> Iterator[str]:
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
    if not isinstance(cell, str):
        return cell
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], cell)  # A terminal would obey them.
    # A spreadsheet would run such text as a formula.
    return "'" + text if text.lstrip(" ").startswith(tuple("=+-@\t\r")) else text
