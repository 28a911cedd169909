"""The page's overview: a cell for each contestant of each case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dlbench.report import numbers
from dlbench.report.cases import marked_name
from dlbench.report.charts.series import time_of
from dlbench.report.fastest import case_namer
from dlbench.report.kinds.generation import LEADS
from dlbench.report.kinds.module import ERROR
from dlbench.report.ranking import leaders, rival_sets
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row

_MOST_CASES = 8  # With more, a line stands for a whole benchmark.
_MOST_CELLS = 12


@dataclass(frozen=True)
class Cell:
    name: str
    figure: str
    verdict: str  # In words.
    tone: str  # `faster` or `slower` if it is so in every case.
    wins: bool


@dataclass(frozen=True)
class OverviewLine:
    title: str
    cells: list[Cell]


def overview(rows: Sequence[Row], suffix: str) -> Iterator[OverviewLine]:
    """Yields the overview's lines. `suffix` names the machine, where there are several."""
    rivals = rival_sets(rows)
    each = len(rivals) <= _MOST_CASES
    for benchmark, members in grouped(rivals, lambda case: case[0].entry.benchmark).items():
        describe = case_namer(members)
        for part in [[case] for case in members] if each else _by_baseline(members):
            told = describe(part[0]) if len(part) == 1 else f"{len(part):,} cases"
            title = ", ".join(filter(None, [benchmark, told, _token(part[0]).lower()]))
            yield _line(title + suffix, part)


def _token(case: list[Row]) -> str:
    return LEADS.get(str(case[0].entry.parameters.get("mode")), "").partition(" (")[0]


def _by_baseline(cases: list[list[Row]]) -> list[list[list[Row]]]:
    """Ratios to different baselines cannot share a line, nor can a first token and a later one."""
    return list(grouped(cases, lambda case: (case[0].baseline, _token(case))).values())


def _line(title: str, cases: list[list[Row]]) -> OverviewLine:
    wins = Counter(found[0].entry.name for found in map(leaders, cases) if len(found) == 1)
    by_name = grouped((row for case in cases for row in case), lambda row: row.entry.name)
    cells = [_cell(members, wins[name] == len(cases)) for name, members in by_name.items()]
    more = f" ({len(cells) - _MOST_CELLS:,} more are in the table)" if cells[_MOST_CELLS:] else ""
    return OverviewLine(title + more, cells[:_MOST_CELLS])


def _span(texts: list[str]) -> str:
    return " to ".join(dict.fromkeys([texts[0], texts[-1]])) if texts else ""


def _word(row: Row) -> str:
    if row.status != "ok":
        return row.status
    if row.is_inexact or row.reported:
        return row.mark
    return row.verdict or ("no verdict" if row.ratio else "baseline")


def _cell(rows: list[Row], wins: bool) -> Cell:
    ratios = sorted((row.ratio for row in rows if row.ratio), key=lambda ratio: ratio.value)
    if len(ratios) == 1:
        figure = numbers.times(ratios[0])
    elif ratios:
        figure = _span([f"{numbers.significant(ratio.value, 3)}×" for ratio in ratios])
    else:
        times_s = [time_of(row).value for row in rows if row.timing]
        times_s += [row.reported.batch_s for row in rows if row.reported]
        figure = _span([numbers.duration(time_s, 3) for time_s in sorted(times_s)])
    words = Counter(map(_word, rows))
    if len(words) == 1:
        [text] = words
    else:
        text = ", ".join(f"{word} in {count:,}" for word, count in words.most_common())
    tone, worst = (
        text if text in ("faster", "slower") else "",
        max(rows, key=lambda r: r.error or 0),
    )
    if worst.kind == "module" and (error := ERROR.cell(worst)):
        text += f", error {error}"
    names = [marked_name(row, marked=not (row.is_inexact or row.reported)) for row in rows]
    return Cell(max(names, key=len), figure, text, tone, wins)
