"""From rows to their tables."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from dlbench.report import numbers
from dlbench.report.cases import describe_case, facts_of, phrase_of, printable, shared_facts, spoken
from dlbench.report.columns import CHECK, CONTENDED, METRIC, RATIO, TIMES, VERDICT
from dlbench.report.kinds.registry import by_kind, report_of
from dlbench.report.notes import number_routes, route_of, write_notes
from dlbench.report.revisions import RESULT
from dlbench.report.table import Column, Line, Section, Table, plain_notes
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.results.training import EpochSummary

# A short table's title leaves out these values, and a model's digest.
_USUAL = {"device": "cpu", "transpose": "none", "order": "row", "spec": None}


def lay_out(rows: Sequence[Row]) -> list[Table]:
    whole = [row for row in rows if not row.entry.layers]  # A step's kernels have their own table.
    tables = []
    for benchmark, members in grouped(whole, lambda row: row.entry.benchmark).items():
        if trained := [
            row for row in members if row.training and row.training.epochs[0].loss is not None
        ]:
            tables.append(_epoch_table(benchmark, trained, shared_facts(members)))
        tables += [main_table(members), *kinds_tables(members)]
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
    last = (
        [RATIO, VERDICT]
        if any(row.verdict or row.withheld or row.is_inexact for row in rows)
        else [RATIO]
    )
    last = [RESULT, *last, CHECK]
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


def _brief_columns(rows: list[Row]) -> list[tuple[Column, list[str]]]:
    """Keeps the columns in one panel, where a kind's own figures give way if it is too wide."""
    kept = [(column, cells) for column, cells in fill_columns(rows) if column.brief]
    needed = {column.heading for column in [*TIMES, CONTENDED, RESULT, RATIO, VERDICT, CHECK]}

    def placed(column: Column, place: int) -> Column:
        rank = 2 * len(kept) * column.dispensable if column.heading in needed else len(kept) - place
        return replace(column, overflow="stays", dispensable=rank)

    return [(placed(column, place), cells) for place, (column, cells) in enumerate(kept)]


def main_table(rows: list[Row], brief: bool = False) -> Table:
    """Lays out one benchmark's rows."""
    shared, routes = shared_facts(rows), number_routes(rows)
    columns = _brief_columns(rows) if brief else fill_columns(rows)

    def name(row: Row) -> str:
        number = routes[route] if not brief and (route := route_of(row)) else None
        mark = row.mark if row.reported else number
        return printable(spoken(row, row.entry.name)) + (f" ({mark})" if mark else "")

    lines = {
        id(row): Line(
            name(row),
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
    shown = [column for column, _ in columns]
    unsaid = [key for key, text in shared.items() if brief and _USUAL.get(key, ()) in (text, None)]
    table = Table(describe_case(rows, unsaid)[0], shown, sections, plain_notes(write_notes(rows)))
    return replace(table, least_name_width=table.name_width) if brief else table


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
