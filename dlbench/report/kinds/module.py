"""A user's model: its latency and its error in each runtime, and which one to use."""

import dataclasses
from collections.abc import Callable, Iterator

from dlbench.report import numbers
from dlbench.report.cases import describe_case, marked_name, some_of, who
from dlbench.report.charts.chart import Axis, Chart, Guide, Panel, Series
from dlbench.report.charts.series import rate_of
from dlbench.report.columns import BUSY, FIRST, MEMORY, SAMPLES_PER_S, TAILS, TIMES
from dlbench.report.fastest import fastest
from dlbench.report.kinds import generation, operators, settings_choice
from dlbench.report.kinds.kind import ChartTopic, FlatRow, KindReport
from dlbench.report.ranking import entrants, leaders, rival_sets
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.records import ModuleFacts
from dlbench.results.rows import Row
from dlbench.specs.module import WIDE

_LEAST_DRAWN_ERROR = 1e-9  # An axis of logarithms has no zero.
_MOST_ANSWERS = 6
_MEASURES = {
    "cosine": "the least cosine of an embedding with the reference's",
    "top-1": "the share of the reference's top choices that it makes too",
    "own": "the mean of the file's own quality()",
}


def _facts(row: Row) -> ModuleFacts | None:
    return row.runtime.module if row.runtime and row.timing else None


def _is_reduced(row: Row) -> bool:
    return bool(row.runtime and row.runtime.dtype not in WIDE)


def _error(row: Row) -> str:
    if row.error is None or not row.timing:
        return ""
    return f"{row.error:.2g}" if 1e-3 <= row.error < 100 else f"{row.error:.0e}"


def _of_reduced(heading: str, cell: Callable[[ModuleFacts], str]) -> Column:
    def text_of(row: Row) -> str:
        return cell(facts) if (facts := _facts(row)) and _is_reduced(row) else ""

    return Column(heading, text_of, overflow="moves", panel=3)


def _share(share: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "" if share is None else f"{int(100 * share + 1e-9)}%"


def _export(row: Row) -> str:
    return numbers.duration(facts.export_s) if (facts := _facts(row)) and facts.export_s else ""


def _quality(row: Row) -> str:
    facts = _facts(row)
    return numbers.quality(facts.quality) if facts and facts.quality is not None else ""


def _limits(facts: ModuleFacts) -> str:
    quality = [f"--min-quality {facts.min_quality:g}"] if facts.quality_measure else []
    return " and ".join(
        [*quality, *([f"--max-error {facts.max_error:g}"] if facts.max_error else [])]
    )


ERROR = Column("error", _error, brief=True)
QUALITY = Column("quality", _quality, brief=True)
_COLUMNS = [
    *TIMES,
    BUSY,
    *TAILS,
    dataclasses.replace(
        SAMPLES_PER_S,
        cell=lambda row: "" if row.work.tokens else SAMPLES_PER_S.cell(row),
        overflow="moves",
    ),
    *generation.COLUMNS,
    MEMORY,
    dataclasses.replace(FIRST, dispensable=0),
    Column("export", _export, overflow="moves"),
    ERROR,
    QUALITY,
    _of_reduced("cosine", lambda facts: "" if facts.cosine is None else f"{facts.cosine:.5f}"),
    _of_reduced("top-1", lambda facts: _share(facts.top1_agreement)),
    _of_reduced("converted", lambda facts: _share(facts.converted)),
]


def _flat(row: Row) -> FlatRow:
    facts, tails_s = _facts(row), row.timing.percentiles_s if row.timing else {}
    names = [
        "quality",
        "quality_measure",
        "cosine",
        "top1_agreement",
        "converted",
        "export_s",
        "graph_breaks",
    ]
    found: FlatRow = {
        "p90_s": tails_s.get(90),
        "p99_s": tails_s.get(99),
        **{name: getattr(facts, name, None) for name in names},
        "fall_backs": ("; ".join(facts.fall_backs) or None) if facts else None,
        **operators.flat(row),
        **generation.flat(row),
    }
    return {name: value for name, value in found.items() if name not in row.entry.parameters}


def _summary(rows: list[Row]) -> Iterator[str]:
    return (facts.about for facts in map(_facts, rows[:_MOST_ANSWERS] + rows[-1:]) if facts)


def _caveats(rows: list[Row]) -> Iterator[str]:
    known = [(row, facts) for row in rows if (facts := _facts(row))]
    yield from generation.caveats(rows)
    for _, facts in known:
        if facts.doubt:
            yield Caution(f"Unverified: {facts.doubt}.")
        else:
            yield f"error is the relative L2 error against {facts.reference}."
    for row, facts in known:
        if row.is_inexact:
            yield f"too inexact: it does not keep to {_limits(facts)}."
        if facts.quality_measure and _is_reduced(row):
            meaning = _MEASURES.get(facts.quality_measure, facts.quality_measure)
            yield f"quality is {meaning}, on {facts.quality_samples:,} samples."
        if facts.without_dropout:
            yield "The timed steps have dropout. The checked ones have none, and the first weights."
    if any(_is_reduced(row) for row, _ in known):
        top1 = any(facts.top1_agreement is not None for _, facts in known)
        yield (
            "cosine is the worst sample's; "
            + ("top-1 is the share with the reference's largest logit; " if top1 else "")
            + "converted is the share of the products' weights that are in the narrow type."
        )
    if any(facts.export_s for _, facts in known):
        yield "export is converting and quantising, once for a case."


def _notes(rows: list[Row]) -> Iterator[str]:
    for label, members in grouped((row for row in rows if row.timing), who).items():
        known = [facts for facts in map(_facts, members) if facts]
        if fall_backs := list(dict.fromkeys(text for facts in known for text in facts.fall_backs)):
            yield Caution(f"{members[0].entry.label} falls back: {'; '.join(fall_backs)}.")
        for failure in dict.fromkeys(facts.save_failure for facts in known if facts.save_failure):
            yield Caution(f"{members[0].entry.label} could not be saved: {failure}.")
        if breaks := [facts.graph_breaks for facts in known if facts.graph_breaks is not None]:
            slowest_s = max(row.timing.slowest_first_call_s for row in members if row.timing)
            yield (Caution if max(breaks) else str)(
                f"{label} has {max(breaks) or 'no'} graph break{'' if max(breaks) == 1 else 's'}. "
                f"Its slowest first call took {numbers.duration(slowest_s)}; later processes find "
                "the compiled code on disk."
            )
    yield from settings_choice.missing_tail(rows)


def _saved(rows: list[Row]) -> Iterator[str]:
    """Names the files of the contestants that lead, or else those that there are."""
    known = [
        (row, facts.saved) for row in rows if (facts := _facts(row)) and facts.saved is not None
    ]
    ahead = (row for case in rival_sets(rows) for row in leaders(case) or entrants(case))
    leading = {id(row) for row in ahead if row.verified}
    best = list(dict.fromkeys(folder for row, folder in known if folder and id(row) in leading))
    others = list(dict.fromkeys(folder for _, folder in known if folder and folder not in best))
    if best:
        yield f"To deploy, take {' or '.join(best[:_MOST_ANSWERS])}; its README.md says how."
    elif others:
        yield f"No saved file is recommended. Saved: {some_of(others)}."


def _errors_of_leaders(rows: list[Row]) -> Iterator[str]:
    """A narrow type that is recommended has a price, which the answer names."""
    reduced = [row for case in rival_sets(rows) for row in leaders(case) if _is_reduced(row)]
    for name, members in grouped(reduced, marked_name).items():
        known = [(row, facts) for row in members if row.verified and (facts := _facts(row))]
        if (
            known
            and (least := min(known, key=lambda pair: pair[1].quality or 0))[1].quality_measure
        ):
            measured = f"{_quality(least[0])} ({least[1].quality_measure})"
            yield f"The quality of {name} is {measured}, within {_limits(least[1])}."
        elif known:
            worst, facts = max(known, key=lambda pair: pair[0].error or 0)
            yield f"The error of {name} is {_error(worst)}, within {_limits(facts)}."


def _answer(rows: list[Row]) -> Iterator[str]:
    for mode, members in grouped(rows, lambda row: str(row.entry.parameters.get("mode"))).items():
        texts = list(operators.findings(members))
        if not texts or any(row.mark or not row.timing for row in members):
            chosen = [*settings_choice.choices(members), *_saved(members)]
            texts = [*fastest(members), *_errors_of_leaders(members), *texts, *chosen]
        is_alone = len(members) == len(rows)
        lead = generation.LEADS.get(mode, "" if is_alone else f"With mode {mode}")
        yield from [f"{lead}: {texts[0]}", *texts[1:]] if lead and texts else texts


def _speed_against_error(rows: list[Row]) -> Iterator[Chart]:
    checked = [row for row in rows if _facts(row) and row.error is not None]
    for members in grouped(checked, lambda row: row.group).values():
        series = [
            Series(
                marked_name(row),
                row.entry.framework,
                [(max(row.error or 0, _LEAST_DRAWN_ERROR), rate_of(row, row.work.samples or 1))],
            )
            for row in members
        ]
        limit = max(facts.max_error or 0 for facts in map(_facts, members) if facts)
        top = 1.1 * max(item.points[0][1].value for item in series)
        guides = [Guide([(limit, 0), (limit, top)], f"--max-error {limit:g}")] if limit else []
        along = Axis("error against the reference", "error", log=True)
        panel = Panel(along, Axis("samples a second"), series, 0, guides)
        yield Chart(describe_case(members)[0], "scatter", [panel])


REPORT = KindReport(
    lambda rows: _COLUMNS,
    _flat,
    checked="Each row's outputs were checked before its timing, and on new inputs after it.",
    summary=_summary,
    caveats=_caveats,
    notes=_notes,
    answer=_answer,
    tables=operators.tables,
    topics=[
        generation.TOPIC,
        ChartTopic(
            "Speed against error",
            "Higher is faster, and further left is more exact. Any line is --max-error: nothing "
            "to its right is recommended.",
            _speed_against_error,
        ),
        operators.TOPIC,
    ],
)
