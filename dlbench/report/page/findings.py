"""What the rows show, in a few sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.cases import describe_case, who
from dlbench.report.comparison import describe_contention
from dlbench.report.kinds.registry import by_kind
from dlbench.report.noise import noise_notes
from dlbench.report.numbers import times
from dlbench.results.collection import RunPair, StoredRun
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import MARGIN, Estimate, verdict

_MOST_OF_A_KIND = 12
_MOST_NAMED = 5
_MANY_VERDICTS = 20
_WORDS = {"faster": "faster", "slower": "slower", "same": "the same", "unclear": "unclear"}

_Judged = tuple[Estimate, str, str]  # A ratio, its verdict and its case.


_WITHHELD: dict[str | None, str] = {
    "differs": "its result differs from its baseline's",
    "unbuilt": "it changes compiled code, and no build compiled that",
    "unverified": "it could not be verified",
}


def findings(rows: list[Row]) -> list[str]:
    """Says what one benchmark's rows show, in sentences."""
    found = []
    more_of = [find(members) for report, members in by_kind(rows) for find in report.findings]
    answers = [report.conclusions(members) for report, members in by_kind(rows)]
    for sentences in map(list, [*answers, _verdicts(rows), *more_of]):
        found += sentences[:_MOST_OF_A_KIND]
        if more := len(sentences[_MOST_OF_A_KIND:]):
            found.append(f"{more:,} more of that kind are left to the tables.")
    return found


def _against(rival: str, baseline: str, judged: Sequence[_Judged], noun: str) -> str:
    """Sums up a rival's verdicts. Only a ratio that has one is named the best or the worst."""
    if len(judged) == 1:
        [(ratio, word, case)] = judged
        end = "this cannot tell them apart" if word == "unclear" else _WORDS[word]
        where = f" with {case}" if case else ""
        return f"{rival} takes {times(ratio)} the time of {baseline}{where}: {end}."
    counts = Counter(word for _, word, _ in judged)
    *parts, last = [f"{text} in {counts[word]:,}" for word, text in _WORDS.items() if counts[word]]
    tally = ", ".join(parts) + (" and " if parts else "") + f"{last} of {len(judged):,} {noun}"
    text = f"Against {baseline}, {rival} is {tally}."
    for pick, wanted, end in [(min, "faster", "best"), (max, "slower", "worst")]:
        if matching := [item for item in judged if item[1] == wanted]:
            ratio, _, case = pick(matching, key=lambda item: item[0].value)
            text += f" At {end} it takes {times(ratio)} the time" + (
                f", with {case}" if case else ""
            )
            text += "."
    return text


def _verdicts(rows: list[Row]) -> Iterator[str]:
    timed = [row for row in rows if row.timing]
    rated = grouped(
        (r for r in timed if r.ratio and not r.withheld),
        lambda r: (who(r), r.entry.name, r.baseline),
    )
    several = len({row.entry.label for row in timed}) > 1
    for (label, name, baseline), same in rated.items():
        rival = label
        if name != same[0].entry.label:
            rival = name + (f" in {label}" if several or not same[0].verified else "")
        describe = describe_case(timed if len(same) == 1 else same, [name.partition("=")[0]])[1]
        judged = [(r.ratio, r.verdict or "unclear", describe(r)) for r in same if r.ratio]
        yield _against(rival, baseline or "", judged, "cases")
    for label, members in grouped((r for r in timed if r.withheld), who).items():
        cause = _WITHHELD[members[0].withheld]
        yield f"{label} gets no verdict in {len(members):,} of its cases: {cause}."
    for label, members in grouped([] if any(r.ratio for r in timed) else rows, who).items():
        times_s = [row.timing.metric_s.value for row in members if row.timing]
        times_s += [row.reported.batch_s for row in members if row.reported]
        ends = [numbers.duration(pick(times_s), 3) for pick in (min, max) if times_s]
        if ends:
            yield f"{label} takes {' to '.join(dict.fromkeys(ends))}; no rival has a time."


def compare(run_pair: RunPair) -> Iterator[str]:
    pairs, (old, new) = run_pair.comparison.pairs, run_pair.names
    describe = describe_case([pair.new for pair in pairs])[1]
    shifts = [(pair.shift, who(pair.new, describe(pair.new))) for pair in pairs if pair.shift]
    judged = [(shift.ratio(), verdict(shift.ratio(), MARGIN), case) for shift, case in shifts]
    if judged:
        text = _against(new, old, judged, "rows")
        quiet = all(pair.shift.quiet for pair in pairs if pair.shift and not pair.spoiled)
        if run_pair.old.machine == run_pair.new.machine and not quiet:
            text += " A run had no quiet moment, so some of that may be the machine's doing."
        yield text
    yield from (f"{line}." for line in describe_contention(pairs))
    if broke := [pair.new for pair in pairs if pair.broke]:
        names = [f"{row.entry.label}, {describe_case([row])[0]} ({row.status})" for row in broke]
        more = f"; and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
        listed = "; ".join(names[:_MOST_NAMED]) + more
        yield f"These had a time in {old}, and have none in {new}: {listed}."


def latest_change(compared: Sequence[RunPair]) -> Iterator[str]:
    """Sets each machine's last run against the one before it."""
    same_machine = [item for item in compared if item.old.machine == item.new.machine]
    for same in grouped(same_machine, lambda item: item.new.machine).values():
        yield from compare(
            max(same, key=lambda item: (item.new.header.started, item.old.header.started))
        )


def unfinished(sources: Sequence[StoredRun]) -> Iterator[str]:
    for source in sources:
        if why := source.unfinished:
            yield f"The run in {source.name} is unfinished: {why}. --resume measures the rest."


def cautions(rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        yield "No case was finished."
    if failed := Counter(row.status for row in rows if row.status != "ok"):
        counts = ", ".join(f"{count:,} {status}" for status, count in failed.most_common())
        yield f"Of {len(rows):,} rows, {failed.total():,} got no time: {counts}."
    if unverified := sum(
        row.status == "ok" and row.error is None and not row.verified for row in rows
    ):
        yield f"No reference checked the output behind {unverified:,} of the times."
    yield from noise_notes(rows)
    if sum(bool(row.verdict) for row in rows) >= _MANY_VERDICTS:
        yield (
            "Each interval is for one ratio. Among this many, about one in twenty misses the "
            "truth, and the best and the worst overstate it."
        )
