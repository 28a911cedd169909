"""The sentences that only the page has: each rival's verdicts, and cautions about the runs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dlbench.report.cases import describe_case, spoken, who
from dlbench.report.comparison import between_runs, describe_contention
from dlbench.report.fastest import against
from dlbench.report.kinds.registry import by_kind
from dlbench.report.noise import noise_notes
from dlbench.results.collection import RunPair, StoredRun
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import MARGIN

_MOST_OF_A_KIND = 12
_MANY_VERDICTS = 20


def findings(rows: list[Row]) -> list[str]:
    """Says what one benchmark's rows show, beyond their answer."""
    found = []
    more_of = [report.findings(members) for report, members in by_kind(rows)]
    for sentences in map(list, [_verdicts(rows), *more_of]):
        found += sentences[:_MOST_OF_A_KIND]
        if more := len(sentences[_MOST_OF_A_KIND:]):
            found.append(f"{more:,} more of that kind are left to the tables.")
    return found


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
        yield against(rival, spoken(same[0], baseline or ""), judged, "cases")


def compare(run_pair: RunPair) -> Iterator[str]:
    pairs, (old, new) = run_pair.comparison.pairs, run_pair.names
    text, *broken = between_runs(run_pair.comparison, old, new, MARGIN)
    quiet = all(pair.shift.quiet for pair in pairs if pair.shift and not pair.spoiled)
    if run_pair.old.machine == run_pair.new.machine and not quiet:
        text += " A run had no quiet moment, so some of that may be the machine's doing."
    yield from [text, *(f"{line}." for line in describe_contention(pairs)), *broken]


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
