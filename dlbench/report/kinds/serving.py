"""Servers and pools under load: their latencies, their throughput and their capacity."""

from collections.abc import Callable, Iterator

from dlbench.report import numbers
from dlbench.report.cases import describe_case, marked_name, who
from dlbench.report.charts.chart import Axis, Chart, Guide, Panel, Point, Series, exactly
from dlbench.report.charts.series import Curves, series_of
from dlbench.report.columns import FIRST, MEMORY, TIMES
from dlbench.report.fastest import case_namer, fastest
from dlbench.report.kinds import module
from dlbench.report.kinds.kind import ChartTopic, FlatRow, KindReport, bounds
from dlbench.report.ranking import rival_sets
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.results.served import MEASURES, RANKS, Served
from dlbench.specs.serving import Bound, parse_limit
from dlbench.stats.queues import percentile

_MOST_NAMED = 6
_WHOLE_REPLY, _SAME_PROMPT = 0.98, 0.9
_LOADS = ("rate", "concurrency")


def _column(heading: str, cell: Callable[[Served], str], brief: bool = True) -> Column:
    def text_of(row: Row) -> str:
        return cell(row.served) if row.served else ""

    panel = {"ttft": 3, "tpot": 4}.get(heading[:4], 2)
    stays = heading in ("capacity", "failed")
    return Column(
        heading, text_of, brief=brief, overflow="stays" if stays else "moves", panel=panel
    )


def _time(heading: str, time_s: Callable[[Served], float | None], brief: bool = True) -> Column:
    return _column(heading, lambda own: numbers.duration(s, 3) if (s := time_s(own)) else "", brief)


def _tail(measure: str, rank: int, brief: bool) -> Column:
    heading = f"{'' if measure == 'latency' else measure} p{rank}".strip()
    return _time(heading, lambda served: served.percentiles_s.get((measure, rank)), brief)


def _capacity(served: Served) -> str:
    if (capacity := served.capacity_per_s) is None:
        return ""
    text = f"{numbers.significant(capacity.value, 3)}/s"
    return numbers.with_uncertainty(text, capacity)


def _tokens_per_s(served: Served) -> float | None:
    return served.tokens and served.tokens * served.requests_per_s


def _bounds_of(row: Row) -> tuple[Bound, ...]:
    try:
        return parse_limit(str(row.entry.parameters.get("limit", "")))
    except ValueError:
        return ()


def _columns(rows: list[Row]) -> list[Column]:
    """The short table has the percentiles that a limit names, or else the highest latency's."""
    served = [row.served for row in rows if row.served]
    named = {(bound.measure, bound.rank) for row in rows for bound in _bounds_of(row)}
    highest = [n for n in RANKS[1:] if any(("latency", n) in own.percentiles_s for own in served)]
    shown = named or {("latency", rank) for rank in highest[-1:]}
    ranks = RANKS if any(rank == RANKS[0] for _, rank in named) else RANKS[1:]
    return [
        _column("capacity", _capacity),
        *TIMES[:2],
        *(_tail("latency", rank, ("latency", rank) in shown) for rank in ranks),
        _time("ttft", lambda own: own.means_s.get("ttft"), not named),
        _time("tpot", lambda own: own.means_s.get("tpot"), not named),
        *(_tail(name, rank, (name, rank) in shown) for name in MEASURES[1:] for rank in ranks),
        _column("req/s", lambda own: numbers.significant(own.requests_per_s, 3), not named),
        _column("tokens/s", lambda own: _rate(_tokens_per_s(own)), brief=False),
        _column("failed", lambda own: f"{own.failures.total():,}" if own.failures else ""),
        module.QUALITY,
        MEMORY,
        FIRST,
    ]


def _rate(value: float | None) -> str:
    return numbers.significant(value, 3) if value else ""


def _flat(row: Row) -> FlatRow:
    served, facts = row.served, row.runtime.module if row.runtime else None
    means_s, tails_s = (served.means_s, served.percentiles_s) if served else ({}, {})
    return {
        **{f"p{rank}_s": tails_s.get(("latency", rank)) for rank in RANKS},
        **{f"{name}_s": means_s.get(name) for name in MEASURES[1:]},
        **{f"{name}_p{n}_s": tails_s.get((name, n)) for name in MEASURES[1:] for n in RANKS},
        "requests_per_s": served.requests_per_s if served else None,
        "tokens_per_s": _tokens_per_s(served) if served else None,
        "failed_requests": served.failures.total() if served else None,
        "prompt_tokens": served.prompt_tokens if served else None,
        "output_tokens": served.tokens if served else None,
        **bounds(served.capacity_per_s if served else None, "capacity", "_per_s"),
        "overloaded": served.flaw == "overloaded" if served else None,
        "no_verdict": row.withheld,
        "quality": facts.quality if facts else None,
        "quality_measure": facts.quality_measure if facts else None,
    }


def _shortfall(row: Row, served: Served) -> str:
    """Says what became of a row that has a flaw of its own."""
    rates = [turn.stretch.rate_per_s for turn in served.turns]
    met = [turn.stretch.rate_per_s for turn in served.turns if turn.stretch.meets_limit]
    if served.flaw == "overloaded":
        reached = _rate(served.requests_per_s)
        return f"is overloaded: its queue keeps growing, and it answers {reached} requests a second"
    if served.flaw == "client":
        return "was not measured: dlbench's own client could not keep up, and needs a free core"
    if served.flaw == "cached":
        return "had the prompts in its cache, perhaps from a rival's turn on the same server"
    if served.flaw == "truncated":
        return "read only a part of a prompt: its context may be too short"
    if served.flaw == "failures":
        return f"failed {served.failures.total():,} of {served.requests:,} requests"
    if not met:
        return f"meets the limit at no rate that was tried, down to {_rate(min(rates))}/s"
    if len(met) == len(rates):
        return f"meets the limit at every rate that was tried, up to {_rate(max(rates))}/s"
    return f"meets the limit only now and then, at up to {_rate(max(met))}/s"


def _ends_early(row: Row, served: Served) -> bool:
    asked = row.entry.parameters.get("new_tokens")
    return bool(served.tokens and isinstance(asked, int) and served.tokens < _WHOLE_REPLY * asked)


def _figure(row: Row, served: Served) -> str:
    if served.flaw:
        return _shortfall(row, served)
    capacity = served.capacity_per_s
    assert capacity is not None
    ends = f" [{_rate(capacity.low)}, {_rate(capacity.high)}]" if capacity.low else ""
    short = f", with replies of only {served.tokens:.1f} tokens" if _ends_early(row, served) else ""
    return f"takes {_rate(capacity.value)}{ends} requests a second within the limit{short}"


def _answer(rows: list[Row]) -> Iterator[str]:
    cases = rival_sets(rows)
    describe, told = case_namer(cases), []
    for case in cases:
        lead = f"With {describe(case)}, " if describe(case) else ""
        for row in case:
            if (served := row.served) and (served.flaw or served.is_search):
                told.append((served, f"{lead}{marked_name(row)} {_figure(row, served)}."))
    told.sort(key=lambda pair: -sum(pair[0].capacities_per_s))
    yield from (text for _, text in told[:_MOST_NAMED])
    racing = [row for row in rows if row.withheld in (None, "lengths", "endpoints")]
    is_search = any(row.served and row.served.is_search for row in rows)
    for text in fastest(racing) if racing else ():
        if not (is_search and " takes " in text and "×" not in text):  # Said above, as a rate.
            yield (
                text.replace(" the time", " the time a request, at capacity") if is_search else text
            )


def _summary(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.runtime and row.runtime.module and row.runtime.module.about and row.timing:
            yield f"A request: {row.runtime.module.about}"


def _caveats(rows: list[Row]) -> Iterator[str]:
    served = [(row, row.served) for row in rows if row.served]
    if served:
        yield "time is a request's mean latency, from when it was due."
    if any(own.is_search for _, own in served):
        yield "Latencies are those at capacity. ratio is the baseline's capacity over the row's."
    if any("ttft" in own.means_s for _, own in served):
        yield "ttft is the time to the first token, and tpot that for each later one."
    for row, own in served:
        for cause, count in own.failures.most_common(1):
            yield Caution(f"{who(row)}: {count:,} requests failed, since {cause}.")
        if own.prompt_tokens and own.tokens:
            counts = f"{own.prompt_tokens:.0f} tokens in a prompt, and {own.tokens:.1f} in a reply"
            rivals = [theirs for other, theirs in served if other.group == row.group]
            is_less = own.prompt_tokens < _SAME_PROMPT * max(s.prompt_tokens or 0 for s in rivals)
            is_cause = is_less or any(other.withheld == "lengths" for other in rows)
            yield (Caution if is_cause else str)(f"{row.entry.label} counts {counts}.")
        if _ends_early(row, own):
            yield Caution(f"{row.entry.label} ends its replies early, at {own.tokens:.1f} tokens.")
        if facts := row.runtime and row.runtime.module:
            if facts.doubt:
                yield Caution(f"Unverified: {facts.doubt}.")
            if row.is_inexact:
                yield Caution(f"too inexact: {row.entry.label} is too far from {facts.reference}.")


def _turn_points(served: Served, bound: Bound) -> list[Point]:
    """A turn that was cut short has as many requests past its bound as made it miss."""
    found = [
        (turn.stretch.rate_per_s, percentile(sorted(turn.times_s(bound.measure)), bound.rank, 1))
        for turn in served.turns
    ]
    return sorted(((rate, exactly(time_s)) for rate, time_s in found if time_s), key=lambda p: p[0])


def _searches(rows: list[Row]) -> Iterator[Chart]:
    for members in grouped(rows, lambda row: (row.entry.benchmark, _bounds_of(row))).values():
        (title, describe), panels = describe_case(members), []
        for bound in _bounds_of(members[0]):
            series = [
                Series(who(row, describe(row)), row.entry.framework, points)
                for row in members
                if row.served and (points := _turn_points(row.served, bound))
            ]
            if rates := [rate for own in series for rate, _ in own.points]:
                limit = Guide([(0, bound.most_s), (1.05 * max(rates), bound.most_s)], bound.text)
                along, values = Axis("requests a second"), Axis(bound.name, "seconds")
                panels.append(Panel(along, values, series, 0, [limit]))
        if panels:
            yield Chart(title, "scatter", panels)


def _charts(rows: list[Row]) -> Iterator[Chart]:
    yield from _searches(rows)
    swept = [row for row in rows if row.served and not row.served.is_search]
    for members in grouped(swept, lambda row: row.entry.benchmark).values():
        title, describe = describe_case(members, _LOADS)
        series = series_of(_curves(members, describe), _point)
        panel = Panel(Axis("requests a second"), Axis("mean latency", "seconds"), series, 0)
        yield Chart(title, "lines" if any(own.points[1:] for own in series) else "scatter", [panel])


def _curves(rows: list[Row], describe: Callable[[Row], str]) -> Curves:
    return grouped(rows, lambda row: who(row, describe(row)))


def _point(row: Row) -> Point | None:
    return (row.served.requests_per_s, row.timing.time_s) if row.served and row.timing else None


REPORT = KindReport(
    _columns,
    _flat,
    timed="one request",
    checked="Outputs that were given under load were checked, off the clock.",
    summary=_summary,
    caveats=_caveats,
    answer=_answer,
    topics=[
        ChartTopic(
            "Latency against throughput",
            "Lower and further right is better. Any grey line is the limit, and each point is "
            "then one turn of the search.",
            _charts,
        )
    ],
)
