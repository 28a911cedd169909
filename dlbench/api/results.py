"""What `dlbench.run` returns."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from dlbench.console.messages import warn
from dlbench.report.breakdown import breakdown_table
from dlbench.report.explanation import Finding
from dlbench.report.flat import flatten
from dlbench.report.formats import render
from dlbench.report.gate import headline, named_rows
from dlbench.report.kinds.judge_scores import flat_scores
from dlbench.report.kinds.kind import FlatRow
from dlbench.report.layout import lay_out
from dlbench.report.notebook import finding_html, summary_html, table_html
from dlbench.report.summary import summaries
from dlbench.results.breakdown import breakdowns
from dlbench.results.collection import StoredRun, read_source
from dlbench.results.gate import judge_run


class Results:
    """Holds a run's `rows`, as `dlbench.load` gives them, and the `path` of any result file.

    After `judge` on a folder of problems, `summary` has a dict for each contestant.
    """

    def __init__(
        self,
        rows: list[FlatRow],
        path: Path | None,
        text: str,
        draw: Callable[[], str],
        summary: Sequence[FlatRow] = (),
    ) -> None:
        self.rows, self.path, self.summary = rows, path, list(summary)
        self._text, self._draw = text, functools.cache(draw)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._draw()


def results_in(path: Path | None, form: str, verbose: bool) -> Results:
    if path is None:  # The first task of the launcher's job has them.
        return Results([], None, "", str)
    source = read_source(path, warn)
    text = "\n".join(render([(source.header, source.rows)], form, verbose=verbose))
    rows = list(map(flatten, source.rows))
    return Results(
        rows, path.absolute(), text, lambda: _html(source, verbose), flat_scores(source.rows)
    )


def _html(source: StoredRun, verbose: bool) -> str:
    """The answers and tables, and the charts that the page would lead with."""
    from dlbench.report.page.outline import outline  # matplotlib is slow to import.
    from dlbench.report.page.rendering import draw_all

    gate, explained = judge_run(source.rows), breakdowns(source.rows)
    texts = [headline(gate), *named_rows(gate)] if gate else []
    parts = [*map(finding_html, map(Finding, texts)), *map(summary_html, summaries(source.rows))]
    tables = "".join(map(table_html, [*lay_out(source.rows), *map(breakdown_table, explained)]))
    parts.append(f"<details{' open' * verbose}><summary>Details</summary>{tables}</details>")
    page = outline([source])
    topics = [topic for topic in page.topics if topic.charts][: 2 if explained else 1]
    drawn = draw_all(dataclasses.replace(page, topics=topics), ["svg"]).values()
    return "".join(
        [*parts, *(f"<div>{chart.inline[0]}</div>" for charts in drawn for chart in charts)]
    )
