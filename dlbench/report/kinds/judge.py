"""`judge`: what each candidate passed, and the verdict on it."""

from collections.abc import Iterator

from dlbench.report import numbers
from dlbench.report.cases import facts_of, phrase_of, shared_facts, some_of
from dlbench.report.columns import FIRST, RATES, TIMES
from dlbench.report.fastest import fastest
from dlbench.report.kinds.judge_scores import score_sentences, score_tables
from dlbench.report.kinds.kernel import ROOF
from dlbench.report.kinds.kind import FlatRow, KindReport
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.problem_scores import candidate_rows, is_candidate, problem_of
from dlbench.results.records import JudgeFacts
from dlbench.results.rows import Row

_LEAST_BUILD_S = 0.5  # Anything quicker built nothing.
_LEAST_PEAK_BYTES = 1 << 20  # The kernel counts a process's pages no more exactly.
_MOST_NAMED = 8
_VERDICTS = {
    "faster": "faster",
    "slower": "slower",
    "same": "as fast as",
    "unclear": "not clearly faster or slower",
}


def _facts(row: Row) -> JudgeFacts | None:
    return row.runtime.judged if row.runtime else None


def _build(row: Row) -> str:
    built_s = facts.build_s if (facts := _facts(row)) else 0
    return numbers.duration(built_s) if built_s >= _LEAST_BUILD_S else ""


def _framework_share(row: Row) -> str:
    share = facts.framework_share if (facts := _facts(row)) else None
    return "" if share is None else f"{share:.0%}"


def _peak_bytes(row: Row) -> int | None:
    return facts.peak_bytes if (facts := _facts(row)) else None


def _peak(row: Row) -> str:
    peak = _peak_bytes(row)
    return "" if peak is None else numbers.size(peak) if peak >= _LEAST_PEAK_BYTES else "<1 MiB"


def _columns(rows: list[Row]) -> list[Column]:
    note = "peak is the most memory that one call takes, beyond what was held before it."
    matters = any((_peak_bytes(row) or 0) >= _LEAST_PEAK_BYTES for row in rows)
    peak = Column("peak", _peak, brief=matters, overflow="moves", note=lambda row: note)
    return [*TIMES, *RATES, peak, *_DETAILS]


_DETAILS = [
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
    names = ["seed", "build_s", "timed_calls", "checked_calls", "framework_share", "peak_bytes"]
    return {name: getattr(_facts(row), name, None) for name in names if name not in row.entry.asked}


def _summary(rows: list[Row]) -> Iterator[str]:
    known = [facts for facts in map(_facts, rows) if facts]
    if len({facts.about for facts in known}) <= 2:
        yield from (facts.about for facts in known)
    if not any(map(problem_of, rows)):
        yield _digests(rows)
    if len(seeds := {facts.seed for facts in known}) > 1:
        yield "The column seed, in CSV, has the --seed that draws each row's weights and inputs."
    else:
        yield from (f"--seed {seed} draws the same weights and inputs." for seed in seeds)


def _digests(rows: list[Row]) -> str:
    digests = {row.entry.label: row.entry.source_digest for row in rows if row.entry.source_digest}
    shown = [row.entry.label for row in rows if row is rows[0] or is_candidate(row, rows)]
    listed = [f"{label} {digests[label]}" for label in dict.fromkeys(shown) if label in digests]
    return f"SHA-256: {', '.join(listed)}."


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
    plain = grouped((r for r, facts in known if facts.only_framework), lambda row: row.entry.label)
    if any(map(problem_of, rows)):
        for label, own in plain.items():
            names = some_of(list(dict.fromkeys(str(problem_of(row)) for row in own)))
            yield Caution(f"{label} runs only the framework's operators in {names}.")
    elif plain:
        runs = "run" if len(plain) > 1 else "runs"
        yield Caution(
            f"{_listed(list(plain))} {runs} only the framework's operators, and no other kernel."
        )
    if any(row.is_planned_baseline and row.status == "wrong-result" for row in rows):
        yield Caution("A reference that fails its own check may be random, or have hidden state.")
    for row, facts in known:
        where = f"{problem}: " if (problem := problem_of(row)) else ""
        yield from [Caution(f"{where}Unverified: {facts.doubt}.")] if facts.doubt else []
        yield from (where + text if where else Caution(text) for text in facts.cautions)


def _finding(row: Row) -> str:
    if not row.timing:
        return "rejected" if row.status == "wrong-result" else f"not timed ({row.status})"
    right = "right" if row.verified else "unverified"
    if not (row.verdict and row.baseline):
        return right
    than = "" if row.verdict == "same" else " than"
    where = " on the device" if row.metric == "device" else ""
    return f"{right}, and {_VERDICTS[row.verdict]}{than} {row.baseline}{where}"


def _which(cases: list[Row], among: list[Row]) -> str:
    """Names some cases by the values that only they have, or else counts them."""
    own = shared_facts(cases, shared_facts(among))
    alike = [row for row in among if own.items() <= facts_of(row).items()]
    return phrase_of(own) if own and len(alike) == len(cases) else f"{len(cases)} cases"


def _answer(rows: list[Row]) -> Iterator[str]:
    groups, judged = list(grouped(rows, lambda row: row.group).values()), candidate_rows(rows)
    if judged and all(map(problem_of, rows)):
        yield from score_sentences(rows)
        return
    if not judged:
        yield from fastest(rows)
    findings = dict[str, list[str]]()
    for label, members in grouped(judged, lambda row: row.entry.label).items():
        if (only := members[0]).ratio and only.verdict and len(judged) == 1:
            yield f"{label} is {_finding(only)}: it takes {numbers.times(only.ratio)} the time."
            return
        by_finding = grouped(members, _finding)
        parts = [f"{finding} ({_which(cases, members)})" for finding, cases in by_finding.items()]
        same = next(iter(by_finding)) + (" in every case" if len(members) > 1 else "")
        findings.setdefault(same if len(parts) == 1 else "; ".join(parts), []).append(label)
    for finding, labels in findings.items():
        yield f"{_listed(labels)} {'are' if labels[1:] else 'is'} {finding}."
    if len(groups) == 1 and sum(row.verdict == "faster" for row in judged) > 1:
        yield next(fastest(rows))


REPORT = KindReport(
    _columns,
    _flat,
    checked="Each timed call had new inputs, and its process never held an answer.",
    summary=_summary,
    caveats=_caveats,
    answer=_answer,
    tables=score_tables,
    shows_command=True,
)
