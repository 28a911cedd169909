"""How each contestant did over a folder of problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate, mean_of_ratios


@dataclass(frozen=True)
class Score:
    """Counts problems. One that has several cases counts only if all of them do."""

    label: str
    problems: int
    right: int
    fast_1: int  # It is right, and surely faster.
    fast_2: int  # It is right, and surely twice as fast.
    ratio: Estimate | None  # The geometric mean, over the problems that it got right.


def problem_of(row: Row) -> str | None:
    """Gives the file of a row's problem, if that is one of a folder's."""
    name = str(row.entry.parameters.get("problem"))
    return name if row.kind == "judge" and name.lower().endswith(".py") else None


def is_candidate(row: Row, rows: Sequence[Row]) -> bool:
    """Tells a group's candidates. One that never started has a digest other than the first's."""
    if row.runtime and row.runtime.judged:
        return row.runtime.judged.is_candidate
    return row.entry.source_digest != rows[0].entry.source_digest


def candidate_rows(rows: Sequence[Row]) -> list[Row]:
    groups = grouped(rows, lambda row: row.group).values()
    labels = {row.entry.label for group in groups for row in group if is_candidate(row, group)}
    return [row for row in rows if row.entry.label in labels]


def scores(rows: Sequence[Row]) -> list[Score]:
    rows = list(filter(problem_of, rows))
    baselines = {row.group: row.entry.name for row in rows if row.is_planned_baseline}
    by_label = grouped(candidate_rows(rows), lambda row: (row.entry.benchmark, row.entry.label))
    return [_score(label, own, baselines) for (_, label), own in by_label.items()]


def _score(label: str, rows: list[Row], baselines: dict[str, str]) -> Score:
    problems = list(grouped(rows, problem_of).values())
    right = [cases for cases in problems if all(row.timing and row.verified for row in cases)]
    # Where the reference failed, a ratio is to another candidate.
    rated = [
        c for c in right if all(row.ratio and row.baseline == baselines[row.group] for row in c)
    ]
    faster = [cases for cases in rated if all(row.verdict == "faster" for row in cases)]
    twice = [cases for cases in faster if max(map(_highest, cases)) <= 0.5]
    means = [mean_of_ratios([row.ratio for row in cases if row.ratio]) for cases in rated]
    ratio = mean_of_ratios(means) if means else None
    return Score(label, len(problems), len(right), len(faster), len(twice), ratio)


def _highest(row: Row) -> float:
    return (row.ratio and row.ratio.high) or math.inf
