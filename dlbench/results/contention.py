"""Which of a group's samples a verdict may rest on, and each row's medians from those.

Frameworks suffer unequally from a rival: one whose threads spin for each other can lose several
times what another does. So contended samples agree on a ratio that an idle machine would reverse.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dlbench.results.records import Group, Load, Measured, Replicate
from dlbench.stats.drift import steady_medians
from dlbench.stats.intervals import student_t

_MOST_DELAY = 0.05  # Of a turn.
_LEAST_RIVALS = 0.15  # Processors; and that share of the idle ones, where there are more than one.
_LEAST_TURNS, _LEAST_SHARE_OF_TURNS = 2, 1 / 3  # Uncontended, for a replicate to count.
_LEAST_REPLICATES = 3  # Or all that there are.

Cause = Literal["rivals", "quota"]
_Causes = list[Cause | None]  # One for each turn.


@dataclass(frozen=True, slots=True)
class Contention:
    """Says what became of a row that has contended turns."""

    cause: Cause
    spoiled: bool  # Too few others are left, so its time is that of all, and gets no verdict.


def _loads(replicates: Sequence[Replicate]) -> list[Load]:
    return [turn.load for replicate in replicates for turn in replicate.turns if turn.load]


def contended_share(replicates: Sequence[Replicate]) -> float | None:
    """Gives the share of the sampling spent waiting for a processor or a quota, for any cause."""
    if not (loads := _loads(replicates)):
        return None
    # Some kernels also count the time of a throttled thread as waiting.
    delays = [min(load.elapsed_ns, max(load.waited_ns, load.throttled_ns)) for load in loads]
    return sum(delays) / sum(load.elapsed_ns for load in loads)


def _excess_rivals(loads: Sequence[Load]) -> float:
    """The processors that other programs used, beyond those that they may."""
    if not loads:
        return 0.0
    # By shares, since a turn during which dlbench was suspended would outweigh all the others.
    room = max(1, statistics.fmean(load.idle_ns / load.elapsed_ns for load in loads))
    return (
        statistics.fmean(load.rivals_ns / load.elapsed_ns for load in loads) - _LEAST_RIVALS * room
    )


def _noise(loads: Sequence[Load]) -> float:
    """The kernel counts idle time in steps of 10 ms, which over a few turns looks like a rival."""
    shares = [load.rivals_ns / load.elapsed_ns for load in loads]
    if (count := len(shares)) < 2:
        return 0.0
    return student_t(count - 1) * statistics.stdev(shares) / math.sqrt(count)


def contended_turns(row: Measured) -> list[_Causes]:
    """Gives the cause of each contended turn. Waiting counts only beside rivals."""
    throughout = _excess_rivals(_loads(row.replicates)) > 0
    return [_causes(replicate, throughout) for replicate in row.replicates]


def _causes(replicate: Replicate, rivals_throughout: bool) -> _Causes:
    excess = _excess_rivals(loads := _loads([replicate]))
    has_rivals = excess > 0 and (rivals_throughout or excess > _noise(loads))

    def cause(load: Load) -> Cause | None:
        if load.throttled_ns > _MOST_DELAY * load.elapsed_ns:
            return "quota"
        return "rivals" if has_rivals and load.waited_ns > _MOST_DELAY * load.elapsed_ns else None

    return [cause(turn.load) if turn.load else None for turn in replicate.turns]


def has_enough_turns(causes: Sequence[Cause | None]) -> bool:
    least = max(_LEAST_TURNS, _LEAST_SHARE_OF_TURNS * len(causes))
    return causes.count(None) >= min(least, len(causes))


def _times_s(replicate: Replicate, causes: _Causes | None) -> list[float]:
    causes = causes or [None] * len(replicate.turns)
    return [
        math.nan if cause else statistics.median(turn.wall_ns) / replicate.calls / 1e9
        for turn, cause in zip(replicate.turns, causes, strict=True)
    ]


def _medians(
    rows: dict[int, Measured], numbers: set[int], left_out: dict[int, list[_Causes]] | None = None
) -> dict[int, list[float]]:
    by_replicate = [
        steady_medians(
            [
                _times_s(row.replicates[number], left_out[position][number] if left_out else None)
                for position, row in rows.items()
            ]
        )
        for number in (sorted(numbers) if rows else ())
    ]
    return dict(zip(rows, map(list, zip(*by_replicate, strict=True)), strict=True))


def judge(group: Group) -> tuple[dict[int, list[float]], dict[int, Contention], list[int]]:
    """Gives each row's seconds for a call in each replicate, and any contention, by position.

    The rows that are not spoiled have the same replicates, so that they can be paired. The third
    result has those replicates' numbers.
    """
    timed = {position: row for position, row in enumerate(group.rows) if row.sampled}
    every = {number for row in timed.values() for number in range(len(row.replicates))}
    turns = {position: contended_turns(row) for position, row in timed.items()}
    causes = {n: [cause for each in turn for cause in each if cause] for n, turn in turns.items()}
    if not any(causes.values()):
        return _medians(timed, every), {}, sorted(every)
    least = min(_LEAST_REPLICATES, len(every))
    counting = {
        n: {k for k, each in enumerate(turn) if has_enough_turns(each)} for n, turn in turns.items()
    }
    usable = {n: numbers for n, numbers in counting.items() if len(numbers) >= least}
    shared = every.intersection(*usable.values())
    if len(shared) < least:
        usable, shared = {n: numbers for n, numbers in usable.items() if numbers == every}, every
    sound = {position: timed[position] for position in usable}
    spoiled = {position: row for position, row in timed.items() if position not in sound}
    medians = _medians(sound, shared, turns) | _medians(spoiled, every)
    found = {
        n: Contention(statistics.mode(cause), n in spoiled) for n, cause in causes.items() if cause
    }
    return medians, found, sorted(shared)
