"""What the rows show, in a few sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.layout import describe_case, grouped, who
from dlbench.report.notes import noise_notes
from dlbench.report.numbers import times
from dlbench.report.transfers import summarise_transfers
from dlbench.results.collection import Rivalry
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate, verdict

MARGIN = 0.02
_MOST_OF_A_KIND = 24
_MANY_VERDICTS = 20
_WORDS = {"faster": "faster", "slower": "slower", "same": "the same", "unclear": "unclear"}


def findings(rows: Sequence[Row]) -> list[str]:
    found = []
    for kind in (_verdicts, _axes, _scaling, _training, summarise_transfers):
        own = list(kind(list(rows)))
        found += own[:_MOST_OF_A_KIND]
        if more := len(own[_MOST_OF_A_KIND:]):
            found.append(f"{more:,} more of that kind are left to the tables.")
    return found


def _tally(words: Sequence[str], noun: str) -> str:
    counts = Counter(words)
    parts = [f"{_WORDS[word]} in {counts[word]:,}" for word in _WORDS if counts[word]]
    if len(parts) == 1:
        return (
            f"{_WORDS[words[0]]} in "
            + ("both" if len(words) == 2 else f"all {len(words):,}")
            + f" {noun}"
        )
    return f"{', '.join(parts[:-1])} and {parts[-1]} of {len(words):,} {noun}"


def _range(ratios: list[tuple[Estimate, str]]) -> str:
    ends = [pick(ratios, key=lambda item: item[0].value) for pick in (min, max)]
    low, high = (times(ratio) + f" ({where})" * bool(where) for ratio, where in ends)
    return f"Its time runs from {low} to {high}."


def _verdicts(rows: list[Row]) -> Iterator[str]:
    for name, own in grouped(rows, lambda row: row.entry.benchmark).items():
        if not (timed := [row for row in own if row.timing]):
            continue
        describe = describe_case(timed)[1]
        rated = [row for row in timed if row.ratio]
        for same in grouped(rated, lambda r: (r.entry.label, r.entry.name, r.baseline)).values():
            entry, baseline = same[0].entry, same[0].baseline
            rival = entry.name if entry.name == entry.label else f"{entry.name} in {entry.label}"
            rival += "" if all(row.verified for row in same) else " (unverified)"
            ratios = [(row.ratio, describe(row)) for row in same if row.ratio]
            words = [row.verdict or "unclear" for row in same]
            if len(same) == 1:
                where = f" ({ratios[0][1]})" * bool(ratios[0][1])
                yield (
                    f"{name}: {rival} takes {times(ratios[0][0])} the time of {baseline}{where}, "
                    f"which is {_WORDS[words[0]]}."
                )
            else:
                yield f"{name}: against {baseline}, {rival} is {_tally(words, 'cases')}. " + _range(
                    ratios
                )
        if not rated:
            yield _alone(name, timed)


def _alone(name: str, rows: list[Row]) -> str:
    times_s = sorted(row.timing.time_s.value for row in rows if row.timing)
    span = " to ".join(dict.fromkeys(numbers.duration(times_s[end], 3) for end in (0, -1)))
    labels = ", ".join(dict.fromkeys(row.entry.label for row in rows))
    return f"{name}: {labels} takes {span}, with no rival in the same run."


def _axes(rows: list[Row]) -> Iterator[str]:
    found = [
        (row, row.anchored) for row in rows if row.anchored and row.anchored.parameter == "axis"
    ]
    for label, own in grouped(found, lambda item: item[0].entry.label).items():
        row, worst = max(own, key=lambda item: item[1].ratio.value)
        if verdict(worst.ratio, MARGIN) == "slower":
            given = row.entry.parameters
            yield (
                f"{row.entry.benchmark}: {label}'s worst axis takes {times(worst.ratio)} the time "
                f"of axis {worst.value} (axis {given.get('axis')} of {given.get('shape')}, "
                f"{given.get('pass')})."
            )


def _scaling(rows: list[Row]) -> Iterator[str]:
    scaled = [row for row in rows if row.scaling_efficiency]
    for (name, label), own in grouped(scaled, lambda r: (r.entry.benchmark, r.entry.label)).items():
        row = max(own, key=lambda row: row.work.samples or 0)
        if row.scaling_efficiency and row.anchored:
            yield (
                f"{name}: on {row.entry.parameters.get('ranks')} ranks, each of {label}'s keeps "
                f"{numbers.share_with_interval(row.scaling_efficiency)} of its rate on "
                f"{row.anchored.value}."
            )


def _training(rows: list[Row]) -> Iterator[str]:
    for own in grouped([row for row in rows if row.training], lambda row: row.entry.case).values():
        reached = [
            f"{row.entry.label} {accuracy:.1%} in {numbers.duration(row.training.total_s, 3)}"
            for row in own
            if row.training and (accuracy := row.training.epochs[-1].accuracy) is not None
        ]
        if reached:
            yield f"{own[0].entry.benchmark}, test accuracy after training: {', '.join(reached)}."


def compare(rivalry: Rivalry) -> Iterator[str]:
    pairs = rivalry.comparison.pairs
    describe = describe_case([pair.new for pair in pairs])[1]
    ratios = [
        (pair.shift.ratio(), who(pair.new, describe(pair.new))) for pair in pairs if pair.shift
    ]
    words = [verdict(ratio, MARGIN) for ratio, _ in ratios]
    if len(ratios) == 1:
        yield f"{rivalry.title}: {times(ratios[0][0])}, which is {_WORDS[words[0]]}."
    elif ratios:
        yield f"{rivalry.title}: {_tally(words, 'rows')}. {_range(ratios)}"
    if broke := sum(pair.broke for pair in pairs):
        yield f"{rivalry.title}: {broke:,} of the rows that had a time now have none."


def cautions(rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        yield "No case was finished."
    if failed := Counter(row.status for row in rows if row.status != "ok"):
        counts = ", ".join(f"{count:,} {status}" for status, count in failed.most_common())
        yield f"Of {len(rows):,} rows, {failed.total():,} got no time: {counts}."
    if unverified := sum(row.status == "ok" and not row.verified for row in rows):
        yield f"{unverified:,} of the times are unverified: no reference checked their output."
    yield from noise_notes(rows)
    if sum(bool(row.verdict) for row in rows) >= _MANY_VERDICTS:
        yield (
            "Each interval is for one ratio. Among this many, about one in twenty misses the "
            "truth, and the extremes overstate it."
        )
