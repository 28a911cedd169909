"""`judge`: what each candidate passed, and the verdict on it."""

from collections.abc import Iterator

from dlbench.report import numbers
from dlbench.report.cases import describe_case
from dlbench.report.columns import FIRST, RATES, TIMES
from dlbench.report.fastest import fastest
from dlbench.report.kinds.kernel import ROOF
from dlbench.report.kinds.kind import FlatRow, KindReport
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.records import JudgeFacts
from dlbench.results.rows import Row

_LEAST_BUILD_S = 0.5  # Anything quicker built nothing.
_MOST_NAMED = 8
_VERDICTS = {
    "faster": "faster",
    "slower": "slower",
    "same": "as fast as",
    "unclear": "not clearly faster or slower",
}


def _facts(row: Row) -> JudgeFacts | None:
    return row.runtime.judged if row.runtime else None


def _is_candidate(row: Row, rows: list[Row]) -> bool:
    """A row that never started has no facts, but a digest other than the reference's."""
    facts = _facts(row)
    return facts.is_candidate if facts else row.entry.source_digest != rows[0].entry.source_digest


def _build(row: Row) -> str:
    built_s = facts.build_s if (facts := _facts(row)) else 0
    return numbers.duration(built_s) if built_s >= _LEAST_BUILD_S else ""


def _framework_share(row: Row) -> str:
    share = facts.framework_share if (facts := _facts(row)) else None
    return "" if share is None else f"{share:.0%}"


_COLUMNS = [
    *TIMES,
    *RATES,
    ROOF,
    Column("error", lambda row: "" if row.error is None else f"{row.error:.0e}", overflow="moves"),
    Column(
        "build",
        _build,
        overflow="moves",
        note=lambda row: "build is running the file, with any compiling that it does.",
    ),
    Column(
        "framework",
        _framework_share,
        overflow="moves",
        note=lambda row: "framework is the share of a call that is spent in PyTorch's operators.",
    ),
    FIRST,
]


def _flat(row: Row) -> FlatRow:
    names = ["seed", "build_s", "timed_calls", "checked_calls", "framework_share"]
    return {name: getattr(_facts(row), name, None) for name in names if name not in row.entry.asked}


def _summary(rows: list[Row]) -> Iterator[str]:
    known = [facts for facts in map(_facts, rows) if facts]
    if len({facts.about for facts in known}) <= 2:
        yield from (facts.about for facts in known)
    digests = {row.entry.label: row.entry.source_digest for row in rows if row.entry.source_digest}
    shown = [row.entry.label for row in rows if row is rows[0] or _is_candidate(row, rows)]
    listed = [f"{label} {digests[label]}" for label in dict.fromkeys(shown) if label in digests]
    yield f"SHA-256: {', '.join(listed)}."
    yield from (f"--seed {facts.seed} draws the same weights and inputs." for facts in known)


def _listed(labels: list[str]) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" if labels[_MOST_NAMED:] else ""
    return ", ".join(labels[:_MOST_NAMED]) + more


def _caveats(rows: list[Row]) -> Iterator[str]:
    known = [(row, facts) for row in rows if row.timing and (facts := _facts(row))]
    if judged := [facts for _, facts in known if facts.is_candidate]:
        least = min(facts.checked_calls for facts in judged)
        varied = [
            name for name in judged[0].variations if all(name in f.variations for f in judged)
        ]
        others = f", and calls on inputs {', '.join(varied)}" if varied else ""
        yield (
            f"Checked in each row: at least {least} of those calls{others}. This detects known "
            "tricks, and is no sandbox."
        )
    plain = dict.fromkeys(row.entry.label for row, facts in known if facts.only_framework)
    if plain:
        runs = "run" if len(plain) > 1 else "runs"
        yield Caution(
            f"{_listed(list(plain))} {runs} only the framework's operators, and no other kernel."
        )
    if any(row.is_planned_baseline and row.status == "wrong-result" for row in rows):
        yield Caution("A reference that fails its own check may be random, or have hidden state.")
    for _, facts in known:
        yield from [Caution(f"Unverified: {facts.doubt}.")] if facts.doubt else []
        yield from map(Caution, facts.cautions)


def _finding(row: Row) -> str:
    if not row.timing:
        return "rejected" if row.status == "wrong-result" else f"not timed ({row.status})"
    right = "right" if row.verified else "unverified"
    if not (row.verdict and row.baseline):
        return right
    than = "" if row.verdict == "same" else " than"
    where = " on the device" if row.metric == "device" else ""
    return f"{right}, and {_VERDICTS[row.verdict]}{than} {row.baseline}{where}"


def _answer(rows: list[Row]) -> Iterator[str]:
    groups = list(grouped(rows, lambda row: row.group).values())
    judged = [row for group in groups for row in group if _is_candidate(row, group)]
    if not judged:
        yield from fastest(rows)
    describe, findings = describe_case([group[0] for group in groups])[1], dict[str, list[str]]()
    for label, members in grouped(judged, lambda row: row.entry.label).items():
        if (only := members[0]).ratio and only.verdict and len(judged) == 1:
            yield f"{label} is {_finding(only)}: it takes {numbers.times(only.ratio)} the time."
            return
        by_finding = grouped(members, _finding)
        parts = [
            f"{finding} ({describe(cases[0]) if len(cases) == 1 else f'{len(cases)} cases'})"
            for finding, cases in by_finding.items()
        ]
        same = next(iter(by_finding)) + (" in every case" if len(members) > 1 else "")
        findings.setdefault(same if len(parts) == 1 else "; ".join(parts), []).append(label)
    for finding, labels in findings.items():
        yield f"{_listed(labels)} {'are' if labels[1:] else 'is'} {finding}."
    if len(groups) == 1 and sum(row.verdict == "faster" for row in judged) > 1:
        yield next(fastest(rows))


REPORT = KindReport(
    lambda rows: _COLUMNS,
    _flat,
    checked="Each timed call had new inputs, and its process never held an answer.",
    summary=_summary,
    caveats=_caveats,
    answer=_answer,
    shows_command=True,
)
