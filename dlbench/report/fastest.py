"""Says in a sentence which contestant is the fastest, and by how much."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.cases import describe_case, listing, marked_name, some_of
from dlbench.report.charts.series import time_of
from dlbench.report.ranking import entrants, leaders, rival_sets, verdict_between
from dlbench.results.grouping import grouped
from dlbench.results.reader import has_failed
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate

_MOST_CASES = 4  # That an answer names. With more, it counts them.
_WORDS = {"faster": "faster", "slower": "slower", "same": "the same", "unclear": "unclear"}
_RELATIONS = {
    "faster": "faster than",
    "slower": "slower than",
    "same": "as fast as",
    "unclear": "not clearly faster or slower than",
}
WITHHELD: dict[str | None, str] = {
    "differs": "its result differs from its baseline's",
    "unbuilt": "it changes compiled code, and no build compiled that",
    "unverified": "it could not be verified",
    "lengths": "its replies are not known to be as long as its baseline's",
    "endpoints": "only one of it and its baseline has a chat template",
    "overloaded": "it or its baseline is overloaded",
    "failures": "requests failed",
    "client": "the client could not keep up",
    "cached": "prompts came from a cache",
    "truncated": "it or its baseline read only a part of a prompt",
    "no capacity": "it or its baseline has no capacity within the limit",
}

Judged = tuple[Estimate, str, str]  # A ratio, its verdict and its case.


def fastest(rows: list[Row]) -> Iterator[str]:
    """Answers for one benchmark's rows."""
    cases = rival_sets(rows)
    races = [case for case in cases if entrants(case)[1:]]
    describe = case_namer(cases)
    if not races:
        yield from _times_alone(cases)
    elif all(row.spoiled_by for race in races for row in entrants(race) if row.ratio):
        yield "There is no verdict, because the machine was busy."
    elif all(map(_is_against_baseline, races)):
        yield from _each_against_baseline(races, describe)
    elif len(cases) == 1:
        yield _of_one_race(races[0])
    else:
        yield _of_several_races(races, describe)
    if races and (unraced := len(cases) - len(races)):
        yield f"In {unraced:,} of {len(cases):,} cases, there is no rival to compare."
    yield from left_out(cases)


def against(rival: str, baseline: str, judged: Sequence[Judged], noun: str) -> str:
    """Sums up a rival's verdicts. Only a ratio that has one is named the best or the worst."""
    if len(judged) == 1:
        [(ratio, word, case)] = judged
        return (
            f"{rival} is {_RELATIONS[word]} {baseline}"
            f"{f' with {case}' if case else ''}: it takes {numbers.times(ratio)} the time."
        )
    counts = Counter(word for _, word, _ in judged)
    if counts.keys() == {"unclear"}:
        return f"{rival} is {_RELATIONS['unclear']} {baseline} in any of {len(judged):,} {noun}."
    tally = listing(
        [f"{text} in {counts[word]:,}" for word, text in _WORDS.items() if counts[word]]
    )
    text = f"Against {baseline}, {rival} is {tally} of {len(judged):,} {noun}."
    for pick, wanted, end in [(min, "faster", "best"), (max, "slower", "worst")]:
        if matching := [item for item in judged if item[1] == wanted]:
            ratio, _, case = pick(matching, key=lambda item: item[0].value)
            where = f", with {case}" if case else ""
            text += f" At {end} it takes {numbers.times(ratio)} the time{where}."
    return text


def case_namer(cases: list[list[Row]]) -> Callable[[list[Row]], str]:
    """Names a case by what varies between the cases, and not between its rivals."""
    firsts = [case[0] for case in cases]
    versus = [row.entry.name.partition("=")[0] for row in firsts if _is_versus(row)]
    describe = describe_case(firsts, versus)[1]
    is_labelled = versus and len({row.entry.label for row in firsts}) > 1
    return lambda case: ", ".join(
        filter(None, [case[0].entry.label if is_labelled else "", describe(case[0])])
    )


def _is_versus(row: Row) -> bool:
    return row.entry.name != row.entry.label


def _baseline_of(rows: list[Row]) -> Row | None:
    return next((row for row in rows if row.entry.name == row.baseline), None)


def _is_against_baseline(race: list[Row]) -> bool:
    """Revisions are each held to the first, and so is a lone rival."""
    racing = entrants(race)
    return _baseline_of(racing) is not None and (len(racing) == 2 or bool(race[0].entry.revision))


def _each_against_baseline(
    races: list[list[Row]], describe: Callable[[list[Row]], str]
) -> Iterator[str]:
    pairs = [
        (row, baseline, describe(race))
        for race in races
        if (baseline := _baseline_of(race))
        for row in entrants(race)
        if row.ratio
    ]
    for alike in grouped(pairs, lambda pair: (pair[0].entry.name, pair[0].baseline)).values():
        rivals, baselines, _ = zip(*alike, strict=True)
        judged = [
            (row.ratio, row.verdict or "unclear", case) for row, _, case in alike if row.ratio
        ]
        yield against(_name_of_all(rivals), _name_of_all(baselines), judged, "cases")


def _name_of_all(rows: Sequence[Row]) -> str:
    if len({row.mark for row in rows}) == 1:
        return marked_name(rows[0])
    return f"{marked_name(rows[0], marked=False)} (partly unverified)"


def _outcome(race: list[Row]) -> str:
    """Says who leads, in words that are the same for every race with those leaders."""
    best, *close = leading = leaders(race)
    names = listing([marked_name(row) for row in race if any(row is one for one in leading)])
    if not close:
        return f"{names} is the fastest"
    if all(verdict_between(row, best) == "same" for row in close):
        return f"{names} are the fastest, within {100 * best.margin:g}% of each other"
    return f"it is unclear which of {names} is the fastest"


def _as_sentence(clause: str) -> str:
    return ("It" + clause[2:] if clause.startswith("it is unclear ") else clause) + "."


def _of_one_race(race: list[Row]) -> str:
    leading, baseline = leaders(race), _baseline_of(race)
    ratios = [row.ratio for row in leading if row.ratio and row.verdict == "faster"]
    if baseline and len(ratios) == len(leading):
        whose = "they take" if leading[1:] else "it takes"
        return _as_sentence(
            f"{_outcome(race)}: {whose} {_span(ratios)} the time of {marked_name(baseline)}"
        )
    rest = [row for row in entrants(race) if row is not baseline]
    second = min(rest, key=lambda row: time_of(row).value)
    if len(leading) == 1 and leading[0] is baseline and second.ratio:
        gap = f"the next, {marked_name(second)}, takes {numbers.times(second.ratio)} its time"
        return f"{_outcome(race)}: {gap}."
    return _as_sentence(_outcome(race))


def _span(ratios: list[Estimate]) -> str:
    if len(ratios) == 1:
        return numbers.times(ratios[0])
    ends = (pick(ratio.value for ratio in ratios) for pick in (min, max))
    return " to ".join(dict.fromkeys(f"{numbers.significant(end, 2)}×" for end in ends))


def _of_several_races(races: list[list[Row]], describe: Callable[[list[Row]], str]) -> str:
    outcomes = grouped(races, _outcome)
    if len(outcomes) == 1 and races[1:]:
        return _as_sentence(f"{next(iter(outcomes))}, in all {len(races):,} cases")
    if len(races) <= _MOST_CASES:
        return " ".join(
            f"With {' and with '.join(map(describe, alike))}, {outcome}."
            for outcome, alike in outcomes.items()
        )
    wins = Counter(marked_name(found[0]) for found in map(leaders, races) if len(found) == 1)
    parts = [f"{name} is the fastest in {count:,}" for name, count in wins.most_common()]
    if draws := len(races) - wins.total():
        parts.append(f"there is no clear winner in {draws:,}")
    return f"Of {len(races):,} cases, {listing(parts)}."


def _times_alone(cases: list[list[Row]]) -> Iterator[str]:
    rows = [row for case in cases for row in [*entrants(case), *(r for r in case if r.reported)]]
    for name, members in grouped(rows, marked_name).items():
        times_s = [row.reported.batch_s if row.reported else time_of(row).value for row in members]
        ends = dict.fromkeys(numbers.duration(pick(times_s), 3) for pick in (min, max))
        text = " to ".join(ends) + (f" over {len(members):,} cases" if members[1:] else "")
        if len(members) == 1 and members[0].timing:
            time_s = time_of(members[0])
            figure = numbers.duration(time_s.value, numbers.supported_digits(time_s))
            text = numbers.with_uncertainty(figure, time_s)
        is_busy = any(row.contention and row.contention.spoiled for row in members)
        yield f"{name} takes {text}{', on a busy machine' if is_busy else ''}."


def left_out(cases: list[list[Row]]) -> Iterator[str]:
    """Names the rows that cannot win, and those that failed where a rival did not."""
    racing = {id(row) for case in cases for row in entrants(case)}
    rows = [row for case in cases for row in case if row.timing and id(row) not in racing]
    rows += [row for case in cases for row in case if racing and has_failed(row)]
    causes: dict[str, list[str]] = {}
    alike = grouped(rows, lambda row: (marked_name(row, marked=False), row.withheld, row.mark))
    for (name, withheld, mark), members in alike.items():
        where = f" in {len(members):,} of {len(cases):,} cases" if len(members) < len(cases) else ""
        if withheld:
            yield f"{name} gets no verdict{where}: {WITHHELD[withheld]}."
        else:
            cause = f"Left out as {mark}" if mark else "Failed"
            causes.setdefault(cause + where, []).append(name)
    for cause, names in causes.items():
        yield f"{cause}: {some_of(names)}."
