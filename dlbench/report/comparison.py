"""Two runs' comparison, as tables and as flat rows."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dlbench.report import numbers
from dlbench.report.cases import describe_case, printable, some_of, who
from dlbench.report.columns import RATIO, VERDICT
from dlbench.report.fastest import WITHHELD, against
from dlbench.report.formats import FLAT_FORMATS, flat_lines
from dlbench.report.kinds.kind import FlatRow, bounds
from dlbench.report.markdown import bullets, folded, paragraph, render_markdown
from dlbench.report.noise import cause_and_advice
from dlbench.report.table import Caution, Column, Line, Section, Table, plain_notes
from dlbench.report.terminal import joined, render_notes, render_table, wrap
from dlbench.results.comparison import Pair, RunComparison
from dlbench.results.rows import Row
from dlbench.stats.intervals import verdict

_MOST_LISTED = 10
_NOT_INTERLEAVED = (
    "The runs were not interleaved. Where a yardstick shows the machine's drift between them, the "
    "ratio is corrected for it, and is not simply new over old."
)


def render_comparison(
    comparison: RunComparison,
    failing: Sequence[bool],
    margin: float,
    form: str,
    colour: bool,
    verbose: bool,
) -> Iterable[str]:
    if form in FLAT_FORMATS:
        judged = zip(comparison.pairs, failing, strict=True)
        rows = [_flat(pair.old, pair.new, pair, fails, margin) for pair, fails in judged]
        rows += [_flat(row, None, None, False, margin) for row in comparison.only_old]
        rows += [_flat(None, row, None, False, margin) for row in comparison.only_new]
        return flat_lines(rows, form)
    table = comparison_table(comparison, failing, margin, "new over old")
    answer = printable(" ".join(between_runs(comparison, "the old run", "the new run", margin)))
    answer = answer[:1].upper() + answer[1:]
    bare, notes = replace(table, notes=[]), table.notes if verbose else table.cautions
    if form != "markdown":
        return joined([render_table(bare, colour), wrap(answer, rest=""), render_notes(notes)])
    others = bullets(note for note in table.notes if note not in notes)
    hidden = folded([others]) if others else []
    return joined([[paragraph(answer)], render_markdown(bare), bullets(notes), *hidden])


def between_runs(comparison: RunComparison, old: str, new: str, margin: float) -> Iterator[str]:
    """Answers whether the new run is faster. `old` and `new` are the runs' names."""
    pairs = comparison.pairs
    describe = describe_case([pair.new for pair in pairs])[1]
    unlike = [pair for pair in pairs if pair.shift and pair.old.mark != pair.new.mark]
    ratios = [(p.shift.ratio(), p.new) for p in pairs if p.shift and p.old.mark == p.new.mark]
    judged = [(ratio, verdict(ratio, margin), who(row, describe(row))) for ratio, row in ratios]
    yield against(new, old, judged, "rows") if judged else "No row could be compared."
    if changes := [
        f"{p.new.entry.label} was {p.old.mark or 'verified'} and is {p.new.mark or 'verified'}"
        for p in unlike
    ]:
        yield f"Left out: {some_of(list(dict.fromkeys(changes)), '; ')}."
    broke = [pair.new for pair in pairs if pair.broke]
    lost = [f"{_named(row)} ({row.status})" for row in broke if not row.timing]
    if lost:
        yield f"These had a time in {old}, and have none in {new}: {some_of(lost, '; ')}."
    if swamped := [_named(row) for row in broke if row.timing]:
        yield f"These took their load in {old}, and do not in {new}: {some_of(swamped, '; ')}."


def _named(row: Row) -> str:
    return f"{row.entry.label}, {describe_case([row])[0]}"


def comparison_table(
    comparison: RunComparison, failing: Sequence[bool], margin: float, title: str
) -> Table:
    judged = itertools.zip_longest(comparison.pairs, failing)
    shared, describe = describe_case([pair.new for pair in comparison.pairs])
    sections = [
        Section(case, [_line(pair, fails, margin) for pair, fails in members])
        for case, members in itertools.groupby(judged, lambda item: describe(item[0].new))
    ]
    columns = [Column("old"), Column("new"), RATIO, VERDICT]
    return Table("; ".join(filter(None, [title, shared])), columns, sections, _notes(comparison))


def why_not_compared(pair: Pair) -> str:
    """Explains a pair that has two times and no ratio."""
    if pair.flaw:
        return WITHHELD[pair.flaw].replace("its baseline", "the old run")
    before, after = (
        f"by {row.timing.device.method}" if row.timing and row.timing.device else "missing"
        for row in (pair.old, pair.new)
    )
    return printable(f"device time is {before} in the old run, and {after} in the new")


def _line(pair: Pair, fails: bool, margin: float) -> Line:
    was = f" (was {pair.old.mark})" if pair.old.mark not in ("", pair.new.mark) else ""
    name = printable(who(pair.new) + was if pair.shift else pair.new.entry.label)
    if pair.old.timing and pair.new.timing and not pair.shift:
        return Line(name, [], "not compared", why_not_compared(pair))
    if not pair.shift:
        which, row = ("new", pair.new) if pair.new.timing is None else ("old", pair.old)
        if row.reported:
            return Line(name, [], "self-reported", "a tool script's figures get no verdict")
        return Line(name, [], row.status, printable(f"in the {which} run: {row.reason}"))
    ratio = pair.shift.ratio()
    times = [numbers.duration(pair.time_s(row) or 0, 3) for row in (pair.old, pair.new)]
    if pair.new.served and pair.new.served.is_search:
        rates = (1 / (pair.time_s(row) or 1) for row in (pair.old, pair.new))
        times = [f"{numbers.significant(rate, 3)}/s" for rate in rates]
    word = "REGRESSION" if fails else verdict(ratio, margin)
    cause = " (contended)" if pair.spoiled else " (device)" if pair.metric == "device" else ""
    return Line(name, [*times, numbers.ratio_with_interval(ratio), word + cause])


def describe_differences(comparison: RunComparison) -> list[str]:
    found = [*comparison.edits, *comparison.differences]
    return [printable(f"Differs: {text}.") for text in found]


def describe_contention(pairs: Sequence[Pair]) -> list[str]:
    counts = Counter(spoiled for pair in pairs for spoiled in pair.spoiled)
    return [
        f"{count} of {len(pairs)} rows were not judged, because in the {which} run "
        + cause_and_advice(cause)
        for (which, cause), count in counts.items()
    ]


def _lost_some_turns(pair: Pair) -> bool:
    return bool(pair.shift and (pair.old.contention or pair.new.contention) and not pair.spoiled)


def _notes(comparison: RunComparison) -> list[str]:
    notes = describe_differences(comparison)
    for which, rows in {"old": comparison.only_old, "new": comparison.only_new}.items():
        listed = rows[:_MOST_LISTED]
        notes += [f"Only in the {which} run: {row.entry.case}, {row.entry.label}" for row in listed]
        if more := len(rows) - len(listed):
            notes.append(f"Only in the {which} run: {more} more, which --format csv lists.")
    notes += [f"{text}." for text in describe_contention(comparison.pairs)]
    if thinned := sum(map(_lost_some_turns, comparison.pairs)):
        notes.append(f"In {thinned} rows, some turns waited for a processor, and are left out.")
    shifts = [pair.shift for pair in comparison.pairs if pair.shift and not pair.spoiled]
    if wide := sum(not item.quiet for item in shifts):
        notes.append(
            f"{wide} of {len(shifts)} intervals are wide because a run's cores were shared, or "
            "have no yardstick in common. On one CPU, measure both with --wait-for-quiet 20."
        )
    if any(
        pair.shift and pair.new.served and pair.new.served.is_search for pair in comparison.pairs
    ):
        notes.append("Under a limit, ratio is the old capacity over the new.")
    if any(item.scatter is None for item in shifts):
        notes.append("A row with one replicate has no interval, and cannot fail the gate.")
    return plain_notes([*map(Caution, notes), _NOT_INTERLEAVED])


def _flat(
    old: Row | None, new: Row | None, pair: Pair | None, fails: bool, margin: float
) -> FlatRow:
    row, ratio = new or old, pair.shift.ratio() if pair and pair.shift else None
    assert row is not None
    flat: FlatRow = {"benchmark": row.entry.benchmark, "case": row.entry.case}
    flat.update(label=row.entry.label, framework=row.entry.framework)
    for which, side in {"old": old, "new": new}.items():
        flat[f"{which}_status"] = side.status if side else None
        flat[f"{which}_time_s"] = side.timing.time_s.value if side and side.timing else None
    warnings = [
        f"no verdict, because in the {which} run {cause_and_advice(cause)}"
        for which, cause in (pair.spoiled if pair else [])
    ]
    if pair and pair.old.timing and pair.new.timing and not pair.shift:
        warnings.append(f"no verdict, because {why_not_compared(pair)}")
    timings = {"old": old.timing if old else None, "new": new.timing if new else None}
    return {
        **flat,
        **bounds(ratio, "ratio"),
        "verdict": verdict(ratio, margin) if ratio else None,
        "quiet": pair.shift.quiet if pair and pair.shift else None,
        "regression": fails,
        "warnings": "; ".join(warnings) or None,
        "metric": pair.metric if pair else None,
        **{
            f"{which}_device_time_s": timing.device.time_s.value
            if timing and timing.device
            else None
            for which, timing in timings.items()
        },
    }
