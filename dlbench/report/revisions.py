"""What each revision is, what came from it, and whether the revisions returned the same."""

from collections.abc import Callable, Iterator, Sequence

from dlbench.report.cases import MOST_NAMED, some_of
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row


def _result(row: Row) -> str:
    agrees = row.revision.agrees if row.revision else None
    return "" if agrees is None else "agrees" if agrees else "differs"


RESULT = Column("result", _result, left=True, overflow="moves", brief=True)


def source_notes(rows: Sequence[Row]) -> Iterator[str]:
    for label, members in grouped(
        (row for row in rows if row.revision), lambda r: r.entry.label
    ).items():
        facts = [row.revision for row in members if row.revision]
        commit, edited, _ = members[0].entry.revision.partition("+")
        packages = sorted({name for each in facts for name in each.packages})
        source = f"commit {commit[:10]}" + (" with the working tree's edits" if edited else "")
        yield f"Revision '{label}' is {source}; its workers imported {some_of(packages)} from it."
        if helpers := sorted({name for each in facts for name in each.helpers}):
            yield Caution(f"'{label}' lacks {some_of(helpers)}, so the working tree's was used.")
        if facts[0].unbuilt:
            yield Caution(
                f"'{label}' gets no verdict: it changes compiled code ({facts[0].unbuilt}), and no "
                "--build compiled that. `--build true` says that nothing needs building."
            )


def difference(row: Row) -> str:
    """Says how a row's result differs from its baseline's, or why that cannot be told."""
    if not (row.revision and row.revision.detail):
        return ""
    state = "is not comparable with" if row.revision.agrees is None else "differs from"
    return f"the result {state} that of '{row.baseline}': {row.revision.detail}"


def result_notes(rows: Sequence[Row], name_of: Callable[[Row], str]) -> Iterator[str]:
    told = [row for row in rows if difference(row)]
    yield from (f"{name_of(row)}: {difference(row)}." for row in told[:MOST_NAMED])
    if told[MOST_NAMED:]:
        yield f"{len(told) - MOST_NAMED:,} more results differ, or are not comparable."
    if any(row.withheld == "differs" for row in rows):
        yield "Another result gets no verdict on speed. If it is meant, add --results may-differ."
