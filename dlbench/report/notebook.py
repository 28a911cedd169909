"""Tables and answers as HTML, in the notebook's own style."""

import html
from collections.abc import Sequence

from dlbench.report.explanation import Finding
from dlbench.report.summary import Summary
from dlbench.report.table import Table


def _row(tag: str, cells: Sequence[str], last_span: int = 1) -> str:
    *first, last = map(html.escape, cells)
    spanning = f' colspan="{last_span}" style="text-align: left"' if last_span > 1 else ""
    before = "".join(f"<{tag}>{cell}</{tag}>" for cell in first)
    return f"<tr>{before}<{tag}{spanning}>{last}</{tag}></tr>"


def table_html(table: Table) -> str:
    rows, count = [_row("th", ["", *table.headings])], len(table.columns)
    for section in table.sections:
        rows += [_row("th", [section.title], count + 1)] if section.title else []
        for line in section.lines:
            cells = line.cells or [f"{line.status}: {line.reason}"]
            rows.append(_row("td", [line.name, *cells], 1 if line.cells else count))
    title = f"<p><b>{html.escape(table.title)}</b></p>" if table.title else ""
    notes = "<br>".join(map(html.escape, table.notes))
    return f"{title}<table>{''.join(rows)}</table><p>{notes}</p>"


def finding_html(finding: Finding) -> str:
    commands = "".join(f"<pre>{html.escape(line)}</pre>" for line in finding.commands)
    return f"<p><b>{html.escape(finding.text)}</b></p>{commands}"


def summary_html(summary: Summary) -> str:
    cautions = "".join(f"<p>{html.escape(note)}</p>" for note in summary.cautions)
    return "".join(
        [*map(finding_html, summary.findings), *map(table_html, summary.tables), cautions]
    )
