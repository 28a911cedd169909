"""From rows to their tables."""

import itertools
import math
from collections.abc import Sequence

from dlbench.report import numbers
from dlbench.report.cases import describe_case, facts_of, phrase_of, printable, shared_facts
from dlbench.report.columns import CONTENDED, METRIC, RATIO, VERDICT
from dlbench.report.kinds.registry import by_kind, report_of
from dlbench.report.notes import number_routes, route_of, write_notes
from dlbench.report.revisions import RESULT
from dlbench.report.table import Column, Line, Section, Table
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.results.training import EpochSummary


def lay_out(rows: Sequence[Row]) -> list[Table]:
    whole = [row for row in rows if not row.entry.layers]  # A step's kernels have their own table.
    tables = []
    for benchmark, members in grouped(whole, lambda row: row.entry.benchmark).items():
        if trained := [
            row for row in members if row.training and row.training.epochs[0].loss is not None
        ]:
            tables.append(_epoch_table(benchmark, trained, shared_facts(members)))
        tables += [_table(members), *kinds_tables(members)]
    return tables


def kinds_tables(rows: list[Row]) -> list[Table]:
    return [table for report, members in by_kind(rows) for table in report.tables(members)]


def fill_columns(rows: list[Row]) -> list[tuple[Column, list[str]]]:
    """Fills each column that is not empty. Kinds share a column by its heading."""
    filled: dict[str, tuple[Column, dict[int, str]]] = {}
    kinds = [
        (report.columns(members), members)
        for report, members in by_kind(r for r in rows if r.status == "ok")
    ]
    last = [RATIO, VERDICT] if any(row.verdict or row.withheld for row in rows) else [RATIO]
    last.insert(0, RESULT)
    if any(row.metric == "device" for row in rows):
        last.insert(0, METRIC)
    if any(row.contention for row in rows):
        last.insert(0, CONTENDED)
    for columns, of_kind in [*kinds, (last, rows)]:
        for column in columns:
            cells = filled.setdefault(column.heading, (column, {}))[1]
            cells.update({id(row): column.cell(row) for row in of_kind})
    found = [(column, cells) for column, cells in filled.values() if any(cells.values())]
    return [(column, [cells.get(id(row), "") for row in rows]) for column, cells in found]


def _table(rows: list[Row]) -> Table:
    shared, columns, routes = shared_facts(rows), fill_columns(rows), number_routes(rows)
    lines = {
        id(row): Line(
            printable(row.entry.name.removeprefix(f"{report_of(row).versus}="))
            + (f" ({routes[route]})" if (route := route_of(row)) else "")
            + (" (self-reported)" if row.reported else ""),
            [cells[index] for _, cells in columns] if row.status == "ok" else [],
            row.status,
            printable(row.reason or ""),
        )
        for index, row in enumerate(rows)
    }
    sections, several = [], len({row.entry.label for row in rows}) > 1
    for _, run in itertools.groupby(rows, lambda row: (row.group, row.entry.baseline)):
        rivals = list(run)
        facts = {key: value for key, value in shared_facts(rivals).items() if key not in shared}
        usual = report_of(rivals[0]).versus != "framework"
        if rivals[0].entry.name != rivals[0].entry.label and (several or not usual):
            facts = {"framework": rivals[0].entry.label, **facts}
        sections.append(
            Section(report_of(rivals[0]).phrase(facts), [lines[id(row)] for row in rivals])
        )
    notes = [printable(note) for note in write_notes(rows)]
    ends = [
        printable(text) for report, members in by_kind(rows) for text in report.conclusions(members)
    ]
    shown = [column for column, _ in columns]
    return Table(describe_case(rows)[0], shown, sections, notes, conclusions=ends)


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return numbers.significant(value, 4) if 1e-4 <= value < 1e7 else f"{value:.3g}"


def _epoch_cells(row: Row, epoch: EpochSummary) -> dict[str, str]:
    cells = {
        "time": numbers.duration(epoch.time_s, 3),
        "loss": _figure(epoch.loss),
        "test loss": _figure(epoch.test_loss),
        "accuracy": "" if epoch.accuracy is None else f"{epoch.accuracy:.2%}",
    }
    if str(row.entry.parameters.get("data")).startswith("text-") and epoch.test_loss is not None:
        cells["perplexity"] = _figure(math.exp(min(epoch.test_loss, 700)))
    return cells


def _epoch_table(benchmark: str, rows: list[Row], shared: dict[str, str]) -> Table:
    sections, columns = [], list[str]()
    for row in rows:
        lines = []
        for number, epoch in enumerate(row.training.epochs if row.training else [], 1):
            cells = _epoch_cells(row, epoch)
            columns = columns or list(cells)
            lines.append(Line(f"epoch {number}", [cells.get(key, "") for key in columns]))
        title = ", ".join(
            filter(None, [printable(row.entry.label), phrase_of(facts_of(row, shared))])
        )
        sections.append(Section(title, lines))
    return Table(
        f"{printable(benchmark)}, by epoch",
        list(map(Column, columns)),
        sections,
        [],
        has_footer=False,
    )
