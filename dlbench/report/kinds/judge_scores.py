"""`judge` on a folder of problems: one line and one sentence for each contestant."""

from collections.abc import Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.cases import printable
from dlbench.report.kinds.kind import FlatRow, bounds
from dlbench.report.table import Column, Line, Section, Table
from dlbench.results.problem_scores import Score, problem_of, scores
from dlbench.results.rows import Row

_SHARES = ("right", "fast_1", "fast_2")
_NOTE = (
    "fast_1 and fast_2 are the shares of the problems in which it is right and surely faster, or "
    "surely twice as fast. ratio is the geometric mean over those that it got right."
)


def flat_scores(rows: Sequence[Row]) -> list[FlatRow]:
    return [
        {
            "label": score.label,
            "problems": score.problems,
            **{name: getattr(score, name) / score.problems for name in _SHARES},
            **bounds(score.ratio, "ratio"),
        }
        for score in scores(rows)
    ]


def _share(count: int, problems: int) -> str:
    """Never rounds to all or none."""
    percent = round(100 * count / problems)
    return f"{min(99, max(1, percent)) if 0 < count < problems else percent}%"


def _line(score: Score) -> Line:
    shares = [_share(getattr(score, name), score.problems) for name in _SHARES]
    ratio = numbers.ratio_with_interval(score.ratio) if score.ratio else ""
    return Line(printable(score.label), [f"{score.problems:,}", *shares, ratio])


def score_tables(rows: list[Row]) -> Iterator[Table]:
    if found := scores(rows):
        columns = [*map(Column, ["problems", *_SHARES]), Column("ratio [95%]", left=True)]
        title = f"{printable(rows[0].entry.benchmark)}: over all problems"
        lines = list(map(_line, found))
        yield Table(title, columns, [Section("", lines)], [_NOTE], has_footer=False)


def score_sentences(rows: list[Row]) -> Iterator[str]:
    for score in scores(rows):
        right = f"{score.label} is right in {score.right:,} of {score.problems:,} problems"
        faster = f", and surely faster in {score.fast_1:,}" if score.right else ""
        mean = score.ratio and f"; where right, it takes {numbers.times(score.ratio)} the time"
        yield f"{right}{faster}{mean or ''}."
    unsound = {problem_of(row) for row in rows if row.is_planned_baseline and not row.verified}
    if unsound:
        yield f"In {len(unsound):,}, no candidate could be called right; the table says why."
