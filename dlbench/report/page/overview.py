"""The top of the page: each benchmark against its contestants."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dlbench.report import numbers
from dlbench.report.cases import describe_case
from dlbench.report.charts.series import time_of
from dlbench.report.ranking import contenders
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
    answer: str
    cells: list[Cell]


def overview(rows: Sequence[Row], suffix: str) -> Iterator[OverviewLine]:
    """Yields the overview's lines. `suffix` names the machine, where there are several."""
    rivals = list(grouped(rows, lambda row: (row.group, row.entry.baseline)).values())
    each = len(rivals) <= _MOST_CASES
    for benchmark, members in grouped(rivals, lambda case: case[0].entry.benchmark).items():
        varied = [
            row.entry.name.partition("=")[0]
            for row in members[0]
            if row.entry.name != row.entry.label
        ]
        describe = describe_case([case[0] for case in members], varied)[1]
        labelled = len({case[0].entry.label for case in members}) > 1 and bool(varied)
        for part in [[case] for case in members] if each else _by_contestants(members):
            told = describe(part[0][0]) if len(part) == 1 else f"{len(part):,} cases"
            label = part[0][0].entry.label if labelled and len(part) == 1 else ""
            yield _line(", ".join(filter(None, [benchmark, label, told])) + suffix, part)


def _by_contestants(cases: list[list[Row]]) -> list[list[list[Row]]]:
    """Ratios to different baselines cannot share a line."""
    return list(grouped(cases, lambda case: case[0].baseline).values())


def _winner(case: list[Row]) -> str | None:
    """A row that is too inexact cannot win. One that nothing checked can, and is marked."""
    timed = [row for row in case if row.timing and (row.verified or row.error is None)]
    best = contenders(timed) if len(timed) > 1 else []
    return _name(best[0]) if len(best) == 1 else None


def _name(row: Row) -> str:
    return row.entry.name + (" (unverified)" if row.status == "ok" and not row.verified else "")


def _answer(cases: list[list[Row]], wins: Counter[str | None]) -> str:
    if not (raced := wins.total()):
        return "nothing to compare"
    if len(cases) == 1:
        return next(f"{name} is the fastest" if name else "no clear winner" for name in wins)
    counts = {f"{name} is the fastest": count for name, count in wins.most_common() if name}
    counts |= {"no clear winner": wins[None], "no rival": len(cases) - raced}
    return "; ".join(
        f"{text} in {'all' if count == len(cases) else f'{count:,}'}"
        for text, count in counts.items()
        if count
    )


def _line(title: str, cases: list[list[Row]]) -> OverviewLine:
    wins = Counter(_winner(case) for case in cases if any(row.ratio for row in case))
    by_name = grouped((row for case in cases for row in case), lambda row: row.entry.name)
    cells = [_cell(members, wins[_name(members[0])] == len(cases)) for members in by_name.values()]
    more = f" ({len(cells) - _MOST_CELLS:,} more are in the table)" if cells[_MOST_CELLS:] else ""
    return OverviewLine(title, _answer(cases, wins) + more, cells[:_MOST_CELLS])


def _span(texts: list[str]) -> str:
    return " to ".join(dict.fromkeys([texts[0], texts[-1]])) if texts else ""


def _word(row: Row) -> str:
    if row.status != "ok":
        return row.status
    return row.verdict or (
        "no verdict" if row.ratio else "baseline" if row.timing else "self-reported"
    )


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
    name = max(map(_name, rows), key=len)
    return Cell(name, figure, text, text if text in ("faster", "slower") else "", wins)
