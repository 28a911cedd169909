"""Chooses among a model's batch sizes and threads: for the lowest latency, and for throughput."""

from collections.abc import Callable, Iterator

from dlbench.report import numbers
from dlbench.report.cases import facts_of, marked_name, phrase_of, some_of
from dlbench.report.ranking import entrants, verdict_between
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row

_SWEPT = ("batch_size", "threads")
# Cases are measured one after another, so their intervals miss what the machine did in between.
_DRIFT = 1.05
_CALLS_FOR = {90: 100, 99: 1000}
_SPARE = 1.5  # Turns also spend their budget on untimed calls.
_MOST_SWEEPS = 2

Weight = Callable[[Row], int]  # What one call's time is divided by.


def _beats(one: Row, other: Row, weight: Weight) -> bool:
    assert one.timing is not None
    assert other.timing is not None
    if one.group == other.group and weight(one) == weight(other):
        return verdict_between(one, other) == "faster"
    high, low = one.timing.metric_s.high, other.timing.metric_s.low
    is_busy = any(row.contention and row.contention.spoiled for row in (one, other))
    return bool(high and low and not is_busy and _DRIFT * high / weight(one) < low / weight(other))


def _best(rows: list[Row], weight: Weight) -> list[Row]:
    best, *others = sorted(
        rows, key=lambda r: r.timing.metric_s.value / weight(r) if r.timing else 0
    )
    return [best, *(row for row in others if not _beats(best, row, weight))]


def _said(aim: str, rows: list[Row], swept: list[str], figure: Callable[[Row], str]) -> str:
    def name(row: Row) -> str:
        settings = " and ".join(phrase_of({key: facts_of(row)[key]}) for key in swept)
        return f"{marked_name(row)} with {settings} ({figure(row)})"

    names = list(map(name, rows))
    if not rows[1:]:
        return f"The {aim} is that of {names[0]}."
    return f"For the {aim}, the run can't tell apart {some_of(names)}."


def _latency(row: Row) -> str:
    assert row.timing is not None
    tails = [(rank, row.timing.percentiles_s.get(rank)) for rank in _CALLS_FOR]
    known = [f"p{rank} {numbers.duration(time_s)}" for rank, time_s in tails if time_s]
    return ", ".join([numbers.duration(row.timing.metric_s.value), *known[-1:]])


def missing_tail(rows: list[Row]) -> Iterator[str]:
    """Gives the budget that would show the first tail which one of the rows lacks."""
    timings = [row.timing for row in rows if row.timing]
    for rank, calls in _CALLS_FOR.items():
        if times_s := [own.time_s.value for own in timings if rank not in own.percentiles_s]:
            budget_s = max(1, float(f"{_SPARE * calls * max(times_s):.2g}"))
            yield f"p{rank} needs {calls:,} calls; --budget {budget_s:g} would show it."
            return


def choices(rows: list[Row]) -> Iterator[str]:
    """Answers for rows of one mode. Those that differ in more than is swept are not compared."""
    sweeps = grouped(rows, lambda row: tuple(facts_of(row, _SWEPT).items()))
    for others, members in list(sweeps.items())[:_MOST_SWEEPS]:
        able = entrants(members)
        swept = [key for key in _SWEPT if len({facts_of(row).get(key) for row in members}) > 1]
        if not (able and swept):
            continue
        own = {k: v for k, v in others if any(facts_of(row).get(k) != v for row in rows)}
        quickest, fullest = (
            _best(able, lambda row: 1),
            _best(able, lambda row: row.work.samples or 1),
        )
        texts = [
            _said("lowest latency", quickest, swept, _latency),
            _said(
                "highest throughput",
                fullest,
                swept,
                lambda row: f"{numbers.significant(row.samples_per_s or 0, 2)} samples/s",
            ),
            *missing_tail(quickest),
        ]
        yield (f"With {phrase_of(own)}: " if own else "") + " ".join(texts)
