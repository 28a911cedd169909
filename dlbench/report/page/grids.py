"""The page's tables. They have the terminal's figures, with a column for each thing to sort by."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dlbench.report.cases import describe_case, facts_of, phrase_of, shared_facts, spoken, who
from dlbench.report.columns import CHECK, FIRST, RATIO, VERDICT
from dlbench.report.kinds.judge_scores import score_tables
from dlbench.report.layout import fill_columns, kinds_tables
from dlbench.report.notes import number_routes, write_notes
from dlbench.report.table import Table
from dlbench.results.collection import StoredRun
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row

_LEADING = ("time", RATIO.heading, VERDICT.heading)
_SPELLED_OUT = {FIRST.heading: "first call"}  # It could be taken for the first token.


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: Sequence[str] = ()
    settings: Sequence[str] = ()  # For each row, those that no cell shows. The filter reads them.

    @property
    def setting_runs(self) -> list[tuple[str, int]]:
        """Gives each run of equal settings, with its length."""
        return [(text, len(list(run))) for text, run in itertools.groupby(self.settings)]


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
    columns = [section_heading, line_heading, *table.headings, "failure"]
    # The answer comes first, so that a phone shows it.
    first = (section_heading, line_heading, RATIO.heading, VERDICT.heading)
    order = sorted(range(len(columns)), key=lambda n: columns[n] not in first)
    rows = [[row[n] for n in order] for row in rows]
    return _without_empty_columns(Grid(table.title, [columns[n] for n in order], rows, table.notes))


def _filed(sources: Sequence[StoredRun]) -> list[tuple[str, Row]]:
    """Pairs each row with the name of its file, where there are several."""
    return [(source.name * (len(sources) > 1), row) for source in sources for row in source.rows]


def _case_namer(rows: list[Row]) -> Callable[[Row], str]:
    """Names cases by what differs within their benchmark, and always by the first parameter."""
    shared = {
        benchmark: shared_facts(members).keys() - list(members[0].entry.parameters)[:1]
        for benchmark, members in grouped(rows, lambda row: row.entry.benchmark).items()
    }
    return lambda row: phrase_of(facts_of(row, shared[row.entry.benchmark]))


def results(sources: Sequence[StoredRun]) -> Iterator[Grid]:
    """One table of every benchmark, with the answer in its first columns."""
    filed = [(file, r) for file, r in _filed(sources) if r.status == "ok" and not r.entry.layers]
    if not (rows := [row for _, row in filed]):
        return
    by_benchmark = grouped(rows, lambda row: row.entry.benchmark).values()
    figures = {column.heading: cells for column, cells in fill_columns(rows)}
    figures.pop(CHECK.heading, None)  # The names have those marks.
    routes = {route: f"({number})" for route, number in number_routes(rows).items()}
    columns = {
        "file": [file for file, _ in filed],
        "benchmark": [row.entry.benchmark for row in rows] if len(by_benchmark) > 1 else [],
        "case": list(map(_case_namer(rows), rows)),
        "framework": list(map(who, rows)),
        **{heading: figures.pop(heading, []) for heading in _LEADING},
        **{_SPELLED_OUT.get(heading, heading): cells for heading, cells in figures.items()},
        "baseline": [spoken(row, row.baseline or "") for row in rows]
        if len({row.baseline for row in rows}) > 1
        else [],
        "route": [routes.get(row.route or "", "") for row in rows],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    notes = [describe_case(members)[0] for members in by_benchmark if len(by_benchmark) > 1]
    lines = [list(line) for line in zip(*columns.values(), strict=True)]
    title = describe_case(rows)[0] or "Every benchmark"
    shared = {
        members[0].entry.benchmark: phrase_of(shared_facts(members)) for members in by_benchmark
    }
    settings = [f"{row.entry.benchmark}, {shared[row.entry.benchmark]}" for row in rows]
    yield Grid(title, list(columns), lines, [*notes, *write_notes(rows)], settings)
    for alike in by_benchmark:
        parts = [table for table in kinds_tables(alike) if table.divides_rows]
        yield from (from_table(table, "case", "part") for table in parts)


def problem_scores(rows: list[Row]) -> Iterator[Grid]:
    for alike in grouped(rows, lambda row: row.entry.benchmark).values():
        yield from (from_table(table, "", "contestant") for table in score_tables(alike))


def failures(sources: Sequence[StoredRun]) -> Iterator[Grid]:
    lines = [
        [file, describe_case([row])[0], row.entry.label, row.status, row.reason or ""]
        for file, row in _filed(sources)
        if row.status != "ok"
    ]
    if lines:
        columns = ["file", "case", "framework", "status", "reason"]
        yield _without_empty_columns(Grid("Rows without a time", columns, lines))
