"""Rows in each of the formats that `--format` names."""

import csv
import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from dlbench.report.answers import answers
from dlbench.report.breakdown import breakdown_table
from dlbench.report.cases import printable
from dlbench.report.explanation import Finding
from dlbench.report.flat import flatten
from dlbench.report.gate import comment, conclusion
from dlbench.report.kinds.kind import Cell, FlatRow
from dlbench.report.kinds.registry import report_of
from dlbench.report.layout import lay_out
from dlbench.report.markdown import bullets, escape, folded, paragraph, render_markdown
from dlbench.report.summary import summaries
from dlbench.report.table import Table
from dlbench.report.terminal import joined, render_notes, render_table, wrap
from dlbench.results.breakdown import breakdowns
from dlbench.results.collection import unfinished
from dlbench.results.gate import judge_run
from dlbench.results.records import Header
from dlbench.results.rows import Row

FLAT_FORMATS = ("csv", "jsonl")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
Run = tuple[Header, Sequence[Row]]
Blocks = Iterator[list[str]]


def render(
    runs: Sequence[Run], form: str, colour: bool = False, verbose: bool = False
) -> Iterable[str]:
    """Lines without their ends."""
    if form in FLAT_FORMATS:
        return flat_lines((flatten(row) for _, members in runs for row in members), form)
    if form == "markdown":
        return joined(block for run in runs for block in _for_markdown(run, verbose))
    return joined(block for run in runs for block in _for_terminal(run, colour, verbose))


def table_lines(table: Table, form: str, colour: bool) -> list[str]:
    return render_markdown(table) if form == "markdown" else render_table(table, colour)


def _machine(header: Header) -> str:
    return printable(f"Machine: {header.machine.in_brief}, {header.machine.system}")


def _told(findings: Sequence[Finding], markdown: bool) -> Blocks:
    for finding in findings:
        yield [paragraph(finding.text)] if markdown else wrap(finding.text, rest="")
        yield [f"    {command}" for command in finding.commands]  # Unwrapped, to be pasted.


def _for_terminal(run: Run, colour: bool, verbose: bool) -> Blocks:
    header, rows = run
    if verbose:
        for answer in answers(rows):
            for table in lay_out(answer.rows):
                footer = wrap(_machine(header)) if table.has_footer else []
                yield render_table(table, colour) + footer
            yield from (render_table(breakdown_table(steps), colour) for steps in answer.explained)
            yield from _told(answer.findings, False)
    else:
        for summary in summaries(rows):
            yield from (render_table(table, colour) for table in summary.tables)
            yield from _told(summary.findings, False)
            yield render_notes(summary.cautions)
    if gate := judge_run(rows):
        yield conclusion(gate)
    if why := unfinished(header, rows):
        yield wrap(f"The run is unfinished: {why}.")


def _for_markdown(run: Run, verbose: bool) -> Blocks:
    header, rows = run
    if why := unfinished(header, rows):
        yield [f"**Unfinished:** {why}, so this covers only some of its cases."]
    if gate := judge_run(rows):
        yield from comment(header, gate, verbose)
        return
    found = summaries(rows)
    for summary in found:
        lead = f"**{escape(summary.name)}:** " if found[1:] else ""
        first, *rest = _told(summary.findings, True)
        yield from [[lead + first[0]], *rest]
    if verbose:
        yield from _in_full(run)
        return
    for summary in found:
        yield from map(render_markdown, summary.tables)
        yield bullets(summary.cautions)
    yield from folded(_in_full(run)) if rows else ()


def _in_full(run: Run) -> Blocks:
    header, rows = run
    for table in lay_out(rows):
        yield render_markdown(table) + bullets([_machine(header)] if table.has_footer else [])
    if any(report_of(row).shows_command for row in rows):
        yield [f"    dlbench {printable(shlex.join(header.command))}"]
    yield from (render_markdown(breakdown_table(steps)) for steps in breakdowns(rows))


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
