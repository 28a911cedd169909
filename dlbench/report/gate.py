"""A gate's verdict in words, and as a comment on a pull request."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.cases import namer, printable, some_of
from dlbench.report.fastest import WITHHELD
from dlbench.report.markdown import bullets, escape, folded, table_row
from dlbench.report.noise import contention_warning, uneven_notes
from dlbench.report.revisions import result_notes, source_notes
from dlbench.report.table import Caution
from dlbench.report.terminal import render_notes, wrap
from dlbench.results.gate import Gate
from dlbench.results.reader import has_failed, is_disk_full
from dlbench.results.records import Header
from dlbench.results.rows import Row

_ENOUGH_CALLS = 300  # In one process, to speak for the calls that are slow now and then.
_MOST_LINES = 25  # In each list. GitHub refuses a comment of over 65,536 characters.


def _compared(gate: Gate) -> list[Row]:
    return [*gate.judged, *gate.broken, *gate.differing, *(row for row, _ in gate.unjudged)]


def _limit(gate: Gate) -> str:
    limits = {row.gate for row in _compared(gate)}
    return f"{100 * (limits.pop() or 0):g}%" if len(limits) == 1 else "its limit"


def _why_unjudged(row: Row, baseline: Row) -> str:
    if failed := next((side for side in (baseline, row) if not side.timing), None):
        return f"'{failed.entry.name}' has no time: {failed.reason or 'it reports its own'}"
    if row.withheld == "unbuilt":
        return "no build compiled its change"
    if row.withheld:
        return "it is unverified" if row.withheld == "unverified" else WITHHELD[row.withheld]
    return contention_warning(row) or "it has a single replicate"


def headline(gate: Gate) -> str:
    count, over = len(_compared(gate)), f"over {_limit(gate)} slower"
    if full := next(filter(is_disk_full, [*gate.others, *gate.baselines]), None):
        return printable(f"No verdict: {full.reason}.")
    if gate.has_failed:
        faults = {
            f"{'is' if len(gate.regressions) == 1 else 'are'} {over}": gate.regressions,
            "failed to run or gave a wrong result": [r for r in gate.broken if not r.timing],
            "could not take the baseline's load": [row for row in gate.broken if row.timing],
            "gave another result than the baseline": gate.differing,
        }
        found = [f"{len(rows):,} {fault}" for fault, rows in faults.items() if rows]
        return f"Regression: of {count:,} compared, {', and '.join(found)}."
    if not gate.judged:
        cause = _why_unjudged(*gate.unjudged[0]) if gate.unjudged else "no row has a baseline"
        return printable(f"No verdict: nothing could be judged; {cause}.")
    if gate.unmeasured:
        which, cause = len(gate.unmeasured), _why_unjudged(*gate.unmeasured[0])
        return printable(f"No verdict: {which:,} of {count:,} could not be judged; {cause}.")
    doubts = {
        "may still be": len(gate.open),
        "could not be judged": len(gate.unjudged),
        "gave another result": sum(
            bool(row.revision and row.revision.agrees is False) for row in gate.judged
        ),
    }
    found = [f"{number:,} {doubt}" for doubt, number in doubts.items() if number]
    return f"No regression: of {count:,} compared, none is shown to be {over}" + (
        f", but {' and '.join(found)}." if found else "."
    )


def named_rows(gate: Gate) -> list[str]:
    """Names the rows that the headline counts."""
    name = namer(_compared(gate))
    lists = {
        "Slower": gate.regressions,
        "Failed": gate.broken,
        "Another result": gate.differing,
        "Not ruled out": gate.open,
        "Not judged": [row for row, _ in gate.unjudged],
    }
    return [f"{title}: {some_of(list(map(name, rows)))}" for title, rows in lists.items() if rows]


def conclusion(gate: Gate) -> list[str]:
    """What ends the tables in a terminal."""
    return wrap(headline(gate), rest="") + render_notes(named_rows(gate))


def _capped(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *(["", f"And {rest:,} more."] if rest > 0 else [])]


def _bullets(texts: Iterable[str]) -> list[str]:
    return _capped(bullets(map(printable, dict.fromkeys(texts))))


def _table(gate: Gate, rows: Sequence[tuple[Row, str]]) -> list[str]:
    name, lines = namer(_compared(gate)), []
    for row, word in rows:
        assert row.timing is not None
        assert row.ratio is not None
        time_s = row.timing.metric_s.value
        times = [
            numbers.duration(duration_s, 3) for duration_s in (time_s / row.ratio.value, time_s)
        ]
        cells = [escape(name(row) + (f" ({row.mark})" if row.mark else "")), *times]
        lines.append(table_row([*cells, numbers.ratio_with_interval(row.ratio), word]))
    head = ["| case | baseline | time | ratio [95%] | |", "| --- | --: | --: | --- | --- |"]
    return [*head, *_capped(lines)] if lines else []


def _why_broken(row: Row) -> str:
    return WITHHELD[row.withheld] if row.withheld else f"{row.status}: {row.reason}"


def _worst_first(rows: Sequence[Row], word: str) -> list[tuple[Row, str]]:
    return [(row, word) for row in sorted(rows, key=lambda row: -abs(sum(row.log_ratios)))]


def comment(header: Header, gate: Gate, verbose: bool = False) -> Iterator[list[str]]:
    """Blocks of Markdown: the verdict, what changed, and what could not be ruled out."""
    compared = _compared(gate)
    name, (verdict, _, rest) = namer(compared), headline(gate).partition(":")
    yield [f"**{verdict}:**{escape(rest)}"]
    changed = [
        *_worst_first(gate.regressions, "**regression**"),
        *_worst_first(gate.slower, "slower, within the limit"),
        *_worst_first(gate.faster, "faster"),
    ]
    ungated = [row for row in gate.others if has_failed(row) and not row.regression]
    failures = [f"{name(row)}: {_why_broken(row)}" for row in gate.broken]
    failures += [f"{row.entry.case} ({row.entry.label}): {row.reason}" for row in ungated]
    sections = {
        "Changed": _table(gate, [*changed, *_worst_first(gate.differing, "**another result**")]),
        "Failed": _bullets(failures),
        "Results": _bullets(result_notes(compared, name)),
        f"Not ruled out: over {_limit(gate)} slower": _table(
            gate, _worst_first(gate.open, "a larger --budget may settle it")
        ),
        "Not judged": _bullets(f"{name(a)}: {_why_unjudged(a, b)}" for a, b in gate.unjudged),
    }
    for title, lines in sections.items():
        if lines:
            yield [f"**{title}**", "", *lines]
    notes = list(_footnotes(header, gate, len(gate.judged) - len(changed) - len(gate.open)))
    command = ["```", f"dlbench {printable(shlex.join(header.command))}", "```"]
    details = [[escape(printable(" ".join(notes)))], command]
    cautions = _bullets(note for note in notes if isinstance(note, Caution))
    yield from details if verbose else [cautions, *folded(details)]


def _footnotes(header: Header, gate: Gate, others: int) -> Iterator[str]:
    if others:
        listed = set(map(id, [*gate.regressions, *gate.slower, *gate.faster, *gate.open]))
        calls = min(r.timing.longest_run for r in gate.judged if r.timing and id(r) not in listed)
        finding = f"a slowdown of {_limit(gate)} is ruled out"
        if calls < _ENOUGH_CALLS:
            finding = f"a process made as few as {calls:,} calls, so a rarer slow call is not seen"
        text = f"In {others:,}, no change is shown, and {finding}."
        yield Caution(text) if calls < _ENOUGH_CALLS else text
    yield from uneven_notes(gate.judged)
    if agreeing := sum(bool(row.revision and row.revision.agrees) for row in gate.judged):
        yield f"In {agreeing:,} of {len(gate.judged):,}, the result agrees with the baseline's."
    if unverified := sum(not row.verified for row in gate.judged):
        yield Caution(f"In {unverified:,} of {len(gate.judged):,}, the time is unverified.")
    if not any(row.entry.revision for row in gate.baselines):
        yield f"The baseline is {some_of(sorted({row.entry.name for row in gate.baselines}))}."
    yield from source_notes([*gate.baselines, *_compared(gate)])
    yield f"Machine: {header.machine.in_brief}, {header.machine.system}."
