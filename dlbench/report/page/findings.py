"""What the rows show, in a few sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.layout import describe_case, who
from dlbench.report.notes import noise_notes
from dlbench.report.numbers import times
from dlbench.report.transfers import summarise_transfers
from dlbench.results.collection import Rivalry
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate, verdict

MARGIN = 0.02
_MOST_OF_A_KIND = 12
_MANY_VERDICTS = 20
_WORDS = {"faster": "faster", "slower": "slower", "same": "the same", "unclear": "unclear"}

_Judged = tuple[Estimate, str, str]  # A ratio, its verdict and its case.


def findings(rows: list[Row]) -> list[str]:
    """Of one benchmark."""
    found = []
    for kind in (_verdicts, _axes, _scaling, _training, summarise_transfers):
        own = list(kind(rows))
        found += own[:_MOST_OF_A_KIND]
        if more := len(own[_MOST_OF_A_KIND:]):
            found.append(f"{more:,} more of that kind are left to the tables.")
    return found


def _against(rival: str, baseline: str, judged: Sequence[_Judged], noun: str) -> str:
    """Only a ratio that has a verdict is named as the best or the worst."""
    if len(judged) == 1:
        [(ratio, word, case)] = judged
        end = "this cannot tell them apart" if word == "unclear" else _WORDS[word]
        where = f" with {case}" * bool(case)
        return f"{rival} takes {times(ratio)} the time of {baseline}{where}: {end}."
    counts = Counter(word for _, word, _ in judged)
    *parts, last = [f"{text} in {counts[word]:,}" for word, text in _WORDS.items() if counts[word]]
    tally = ", ".join(parts) + " and " * bool(parts) + f"{last} of {len(judged):,} {noun}"
    text = f"Against {baseline}, {rival} is {tally}."
    for pick, wanted, end in [(min, "faster", "best"), (max, "slower", "worst")]:
        if own := [item for item in judged if item[1] == wanted]:
            ratio, _, case = pick(own, key=lambda item: item[0].value)
            text += f" At {end} it takes {times(ratio)} the time" + f", with {case}" * bool(case)
            text += "."
    return text


def _verdicts(rows: list[Row]) -> Iterator[str]:
    timed = [row for row in rows if row.timing]
    rated = grouped((r for r in timed if r.ratio), lambda r: (who(r), r.entry.name, r.baseline))
    several = len({row.entry.label for row in timed}) > 1
    for (label, name, baseline), same in rated.items():
        rival = label
        if name != same[0].entry.label:
            rival = name + f" in {label}" * (several or not same[0].verified)
        describe = describe_case(timed if len(same) == 1 else same, [name.partition("=")[0]])[1]
        judged = [(r.ratio, r.verdict or "unclear", describe(r)) for r in same if r.ratio]
        yield _against(rival, baseline or "", judged, "cases")
    for label, own in grouped([] if rated else rows, who).items():
        times_s = [row.timing.time_s.value for row in own if row.timing]
        times_s += [row.reported.batch_s for row in own if row.reported]
        ends = [numbers.duration(pick(times_s), 3) for pick in (min, max) if times_s]
        if ends:
            yield f"{label} takes {' to '.join(dict.fromkeys(ends))}; no rival was interleaved."


def _axes(rows: list[Row]) -> Iterator[str]:
    found = [(r, r.anchored) for r in rows if r.anchored and r.anchored.parameter == "axis"]
    for label, own in grouped(found, lambda item: item[0].entry.label).items():
        if slower := [item for item in own if verdict(item[1].ratio, MARGIN) == "slower"]:
            row, worst = max(slower, key=lambda item: item[1].ratio.value)
            axis, shape, way = map(row.entry.parameters.get, ("axis", "shape", "pass"))
            yield (
                f"In {label}, axis {axis} takes up to {times(worst.ratio)} the time of axis "
                f"{worst.value}, with shape {shape}, pass {way}."
            )


def _scaling(rows: list[Row]) -> Iterator[str]:
    scaled = [row for row in rows if row.scaling_efficiency]
    for label, own in grouped(scaled, lambda row: row.entry.label).items():
        row = max(own, key=lambda row: row.work.samples or 0)
        if row.scaling_efficiency and row.anchored:
            span = f"From {row.anchored.value} to {row.entry.parameters.get('ranks')} ranks"
            share = numbers.share_with_interval(row.scaling_efficiency)
            case = describe_case(own, ["ranks"])[1](row)
            share += f", with {case}" * bool(case)
            yield f"{span}, {label} scales with an efficiency of {share}."


def _training(rows: list[Row]) -> Iterator[str]:
    trained = [row for row in rows if row.training]
    for own in grouped(trained, lambda row: row.entry.case).values():
        reached = [
            f"{row.entry.label} {accuracy:.1%} in {numbers.duration(row.training.total_s, 3)}"
            for row in own
            if row.training and (accuracy := row.training.epochs[-1].accuracy) is not None
        ]
        if reached:
            case = describe_case(trained)[1](own[0])
            yield f"Test accuracy{f' with {case}' * bool(case)}: {', '.join(reached)}."


def compare(rivalry: Rivalry) -> Iterator[str]:
    pairs, (old, new) = rivalry.comparison.pairs, rivalry.names
    describe = describe_case([pair.new for pair in pairs])[1]
    shifts = [(pair.shift, who(pair.new, describe(pair.new))) for pair in pairs if pair.shift]
    judged = [(own.ratio(), verdict(own.ratio(), MARGIN), case) for own, case in shifts]
    if judged:
        text = _against(new, old, judged, "rows")
        if rivalry.old.machine == rivalry.new.machine and not all(own.quiet for own, _ in shifts):
            text += " A run had no quiet moment, so some of that may be the machine's doing."
        yield text
    if broke := sum(pair.broke for pair in pairs):
        yield f"{broke:,} of the rows that had a time in {old} have none in {new}."


def cautions(rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        yield "No case was finished."
    if failed := Counter(row.status for row in rows if row.status != "ok"):
        counts = ", ".join(f"{count:,} {status}" for status, count in failed.most_common())
        yield f"Of {len(rows):,} rows, {failed.total():,} got no time: {counts}."
    if unverified := sum(row.status == "ok" and not row.verified for row in rows):
        yield f"No reference checked the output behind {unverified:,} of the times."
    yield from noise_notes(rows)
    if sum(bool(row.verdict) for row in rows) >= _MANY_VERDICTS:
        yield (
            "Each interval is for one ratio. Among this many, about one in twenty misses the "
            "truth, and the best and the worst overstate it."
        )
