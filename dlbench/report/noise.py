"""What the machine did to a run, and what to do about it."""

import math
from collections.abc import Iterator, Sequence

from dlbench.report.table import Caution
from dlbench.results.contention import Cause
from dlbench.results.rows import Row, disturbed_share

_MOST_MOVEMENT = 1.1  # From a ratio's lowest replicate to its highest.
_CLOSE = 1.03  # For the end of an interval that is nearer to 1.
_NOTABLE = 0.02
_CAUSES = {
    "rivals": "other programs took the processors",
    "quota": "a cgroup's CPU quota held the threads back",
}
_ADVICE = {
    "rivals": "stop them, or leave them a core with fewer --threads",
    "quota": "raise it, or use fewer --threads",
}


def cause_and_advice(cause: Cause) -> str:
    return f"{_CAUSES[cause]}; {_ADVICE[cause]}"


def contention_warning(row: Row) -> str | None:
    return row.spoiled_by and f"no verdict, because {cause_and_advice(row.spoiled_by)}"


def _between_frameworks(rows: Sequence[Row]) -> list[Row]:
    """Finds the rows whose baseline is another framework."""
    frameworks = {(row.group, row.entry.name): row.entry.framework for row in rows}
    return [
        row
        for row in rows
        if frameworks.get((row.group, row.baseline or "")) not in (None, row.entry.framework)
    ]


def _is_close(row: Row) -> bool:
    if not (row.ratio and row.ratio.low and row.ratio.high and row.verdict in ("faster", "slower")):
        return False
    return max(row.ratio.low, 1 / row.ratio.high) < _CLOSE


def _host_state(rows: Sequence[Row]) -> Iterator[str]:
    spans = [
        (math.exp(min(row.log_ratios)), math.exp(max(row.log_ratios)), row)
        for row in rows
        if len(row.log_ratios) > 2
    ]
    if moved := [span for span in spans if span[1] > _MOST_MOVEMENT * span[0]]:
        low, high, row = max(moved, key=lambda pair: pair[1] / pair[0])
        more = f" ({len(moved)} of {len(spans)} moved by over 10%)" if moved[1:] else ""
        yield Caution(
            f"In {row.entry.benchmark}, a ratio of {row.entry.label}'s moved from {low:.2f} to "
            f"{high:.2f} during the run{more}. A host's state affects frameworks unequally, so a "
            "later run may fall outside the interval."
        )
    elif close := sum(map(_is_close, rows)):
        which = "One verdict is" if close == 1 else f"{close:,} verdicts are"
        yield Caution(
            f"{which} close to 1× and may not repeat: a host's state moves the ratio of two "
            "frameworks by a few percent from run to run."
        )


def _unevenness(row: Row) -> float | None:
    return row.timing.unevenness if row.timing else None


def uneven_notes(rows: Sequence[Row]) -> Iterator[str]:
    uneven = [(factor, row) for row in rows if (factor := _unevenness(row))]
    if uneven := [(factor, row) for factor, row in uneven if abs(factor - 1) > _NOTABLE]:
        factor, row = max(uneven, key=lambda pair: abs(math.log(pair[0])))
        more = f" Of all rows, {len(uneven):,} are uneven." if uneven[1:] else ""
        yield Caution(
            f"The calls of {row.entry.name} are uneven: their mean is {factor:.2f}× a typical "
            f"one. Its ratio counts them all.{more}"
        )


def noise_notes(rows: Sequence[Row]) -> Iterator[str]:
    timed = sum(bool(row.timing) for row in rows)
    for cause, event in _CAUSES.items():
        met = [
            contention
            for row in rows
            if (contention := row.contention) and contention.cause == cause
        ]
        if spoiled := sum(found.spoiled for found in met):
            yield Caution(
                f"The machine was busy. For {spoiled:,} of {timed:,} rows, {event}: "
                f"{_ADVICE[cause]}. Such times are too long, and unequally so, and a ratio that "
                "has one gets no interval and no verdict."
            )
        elif met:
            yield Caution(f"At times {event}; those samples are left out.")
    yield from uneven_notes(rows)
    yield from _host_state(
        [row for row in _between_frameworks(rows) if not row.pooling.has_host_drift]
    )
    if (share := disturbed_share(row for row in rows if not _unevenness(row))) >= 0.1:
        yield f"The machine was noisy: {share:.0%} of the samples were disturbed."
