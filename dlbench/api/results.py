"""What `dlbench.run` returns."""

import dataclasses
import functools
import html
from collections.abc import Callable
from pathlib import Path

from dlbench.console.messages import warn
from dlbench.report.breakdown import breakdown_table
from dlbench.report.explanation import explain
from dlbench.report.flat import flatten
from dlbench.report.formats import render
from dlbench.report.kinds.kind import FlatRow
from dlbench.report.layout import lay_out
from dlbench.report.notebook import table_html
from dlbench.results.breakdown import breakdowns
from dlbench.results.collection import StoredRun, read_source


class Results:
    """Holds a run's `rows`, as `dlbench.load` gives them, and the `path` of any result file."""

    def __init__(
        self, rows: list[FlatRow], path: Path | None, text: str, draw: Callable[[], str]
    ) -> None:
        self.rows, self.path = rows, path
        self._text, self._draw = text, functools.cache(draw)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._draw()


def results_in(path: Path | None, form: str) -> Results:
    if path is None:  # The first task of the launcher's job has them.
        return Results([], None, "", str)
    source = read_source(path, warn)
    text = "\n".join(render([(source.header, source.rows)], form))
    return Results(list(map(flatten, source.rows)), path.absolute(), text, lambda: _html(source))


def _html(source: StoredRun) -> str:
    """The tables, and the charts that the page would lead with."""
    from dlbench.report.page.outline import outline  # matplotlib is slow to import.
    from dlbench.report.page.rendering import draw_all

    parts, explained = list(map(table_html, lay_out(source.rows))), breakdowns(source.rows)
    for steps in explained:
        parts.append(table_html(breakdown_table(steps)))
        for finding in explain(steps):
            commands = "".join(f"<pre>{html.escape(line)}</pre>" for line in finding.commands)
            parts.append(f"<p>{html.escape(finding.text)}</p>{commands}")
    page = outline([source])
    topics = [topic for topic in page.topics if topic.charts][: 2 if explained else 1]
    drawn = draw_all(dataclasses.replace(page, topics=topics), ["svg"]).values()
    return "".join(
        [*parts, *(f"<div>{chart.inline}</div>" for charts in drawn for chart in charts)]
    )
