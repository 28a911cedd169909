"""What a run prints by default: for each benchmark a short table, its answer, and any cautions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dlbench.report.answers import Answer, answers
from dlbench.report.breakdown import breakdown_table
from dlbench.report.cases import printable
from dlbench.report.explanation import Finding
from dlbench.report.layout import kinds_tables, main_table
from dlbench.report.table import Table
from dlbench.results.rows import Row


@dataclass(frozen=True)
class Summary:
    name: str
    tables: list[Table]  # They have no notes.
    findings: list[Finding]
    cautions: list[str]


def summaries(rows: Sequence[Row]) -> list[Summary]:
    return list(map(_summary, answers(rows)))


def _summary(answer: Answer) -> Summary:
    """Under `explain`, a call's parts stand in for the rows, unless a row has a mark to show."""
    main = main_table(answer.rows, brief=True)
    parts = [breakdown_table(steps, brief=True) for steps in answer.explained]
    parts += kinds_tables(answer.rows)
    steps = sum(len(table.columns) for table in parts if table.divides_rows)
    is_marked = any(row.mark or row.contention or not row.timing for row in answer.rows)
    shown = parts if steps == len(answer.rows) and not is_marked else [main, *parts]
    cautions = [note for table in [main, *parts] for note in table.cautions]
    tables = [replace(table, notes=[]) for table in shown]
    name = printable(answer.rows[0].entry.benchmark)
    return Summary(name, tables, answer.findings, list(dict.fromkeys(cautions)))
