"""A run's answer. The terminal, Markdown, notebooks and the page all take it from here."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.report.cases import printable
from dlbench.report.explanation import Finding, explain
from dlbench.report.kinds.registry import by_kind
from dlbench.report.ranking import rival_sets
from dlbench.results.breakdown import Breakdown, breakdowns
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row

_MOST_SENTENCES = 12


@dataclass(frozen=True)
class Answer:
    rows: list[Row]  # One benchmark's, without the kernels of its explained steps.
    explained: list[list[Breakdown]]
    findings: list[Finding]


def answers(rows: Sequence[Row]) -> list[Answer]:
    """Answers for each benchmark. A gate's own verdict is `gate.conclusion`."""
    explained = grouped(breakdowns(rows), lambda steps: steps[0].step.entry.benchmark)
    whole = grouped((row for row in rows if not row.entry.layers), lambda row: row.entry.benchmark)
    return [answer(members, explained.get(name, [])) for name, members in whole.items()]


def answer(rows: list[Row], explained: list[list[Breakdown]]) -> Answer:
    """An explained step's findings take the place of its verdict."""
    taken_apart = {id(step.step) for steps in explained for step in steps}
    rest = [
        row for case in rival_sets(rows) if not taken_apart >= set(map(id, case)) for row in case
    ]
    texts = [
        printable(text) for report, members in by_kind(rest) for text in report.answer(members)
    ]
    if not (texts or explained):
        texts = ["No row has a time."]
    if more := len(texts[_MOST_SENTENCES:]):
        texts[_MOST_SENTENCES:] = [f"{more:,} more are left to the table."]
    findings = [Finding(" ".join(texts))] if texts else []
    return Answer(rows, explained, [*findings, *(f for steps in explained for f in explain(steps))])
