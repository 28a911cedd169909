"""Looks for calls that are slow now and then, and makes room for them in the schedule. Pure.

A replicate is a new process that makes few calls, so it might never reach a flush that comes with
every 300th. One process of each row therefore makes a long run of untimed calls first.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dlbench.engine.schedule.pilot import Schedule, Share
from dlbench.results.records import Load

CALLS = 320  # It is sure to meet a slow call that recurs within this many.
BUDGETS = 3  # The most time that it may take to make them.
MOST_ALLOWANCES = 10  # The most sampling that slow calls can lead to.
_FIRST_LOOK, _ENOUGH_SLOW_CALLS = 40, 4
_LEAST_CALLS = 6
_SLOW = 1.75  # A busy sibling core slows a call by less.
_LEAST_SHARE = 0.03  # Of the time, for slow calls to matter.
_BEYOND_WAITING = 1.25  # Their extra time over that which the machine is known to have taken.
_ALIKE_WITHIN = 3
_PERIODS, _AMPLE_PERIODS = 2, 8  # In a replicate.
_ROUNDS, _BLOCKS, _LEAST_TIMED = 6, 40, 60  # In a replicate that has slow calls.
_FEWEST_REPLICATES = 8  # Where longer ones leave room for fewer.

# Makes `blocks` blocks of `calls` calls. Gives each block's seconds, and those lost to waiting.
TimeBlocks = Callable[[int, int], tuple[Sequence[float], float]]


@dataclass(frozen=True)
class SlowCalls:
    scouted: int = 0  # The calls that were made.
    period: int = 0  # The calls from one slow call to the next, if they recur.
    start_up: int = 0  # The calls up to a slow one that came early, and only once.


def in_seconds(wall_ns: Sequence[int], cpu_ns: int, load: Load | None) -> tuple[list[float], float]:
    """Gives what `TimeBlocks` returns. A thread that computed throughout has lost no time."""
    whole_ns = sum(wall_ns)
    taken_ns = load.taken_ns(whole_ns) if load else 0.0
    threads = max(1, math.ceil(cpu_ns / max(1, whole_ns) - 0.1))
    idle_ns = max(0, threads * whole_ns - cpu_ns)
    return [time_ns / 1e9 for time_ns in wall_ns], min(taken_ns, idle_ns) / 1e9


def _slow_blocks(times_s: Sequence[float]) -> dict[int, float]:
    """Gives the extra seconds of each stretch of slow blocks, by its last block."""
    typical_s, found = statistics.median_low(times_s), dict[int, float]()
    for place, time_s in enumerate(times_s):
        if time_s > _SLOW * typical_s:
            found[place] = found.pop(place - 1, 0.0) + time_s - typical_s
    return found


def _largest(found: dict[int, float]) -> list[int]:
    most_s = max(found.values(), default=0.0)
    return [place for place, extra_s in found.items() if _ALIKE_WITHIN * extra_s >= most_s]


def scout(
    time_blocks: TimeBlocks, call_s: float, replicate_s: float, budget_s: float, allowance_s: float
) -> SlowCalls:
    """Looks for slow calls in CALLS calls or, if those would pass the allowance, for a budget."""
    wanted = max(CALLS, int(replicate_s / call_s))
    wanted = wanted if CALLS * call_s <= allowance_s else int(budget_s / call_s)
    if wanted < _LEAST_CALLS:
        return SlowCalls()
    calls, times_s, taken_s = max(1, wanted // CALLS), list[float](), 0.0
    blocks = wanted // calls
    # A look that finds a slow call goes on, to see whether it comes again.
    for total in (min(_FIRST_LOOK, blocks), blocks, 2 * blocks, 3 * blocks):
        if total > len(times_s):
            more_s, more_taken_s = time_blocks(calls, total - len(times_s))
            times_s, taken_s = [*times_s, *more_s], taken_s + more_taken_s
        found = _slow_blocks(times_s)
        places = _largest(found)
        extra_s = sum(found[place] for place in places)
        matters = extra_s > max(_LEAST_SHARE * sum(times_s[:blocks]), _BEYOND_WAITING * taken_s)
        if total >= blocks and not (matters and len(places) == 1):
            break
        if len(places) >= _ENOUGH_SLOW_CALLS and extra_s > sum(times_s) / 2:
            break  # They are frequent, and going on would take long.
    scouted, start_up = calls * len(times_s), 0
    if matters and len(places) == 1:  # It may hide smaller ones that do recur.
        start_up = calls * (places[0] + 1)
        start_up = start_up if start_up * call_s < replicate_s else 0
        del found[places[0]]
        places = _largest(found)
        extra_s = sum(found[place] for place in places)
        matters = extra_s > max(_LEAST_SHARE * sum(times_s), _BEYOND_WAITING * taken_s)
    if not (matters and len(places) > 1):
        return SlowCalls(scouted, 0, start_up)
    return SlowCalls(scouted, round(calls * (places[-1] - places[0]) / (len(places) - 1)), start_up)


def make_room(
    schedule: Schedule, found: Sequence[SlowCalls], most: float
) -> tuple[Schedule, float]:
    """Gives a schedule in which slow calls recur, and how many times as long it is, up to `most`.

    Its turns are few and have many samples, since a slow call is lost at the start of a turn.
    """
    uneven = [
        (row.period, schedule.rounds * share.calls * share.blocks)
        for row, share in zip(found, schedule.shares, strict=True)
        if row.period
    ]
    if not uneven:
        return schedule, 1.0
    rounds = min(schedule.rounds, _ROUNDS)
    counted = max(1, rounds - 1) / rounds  # The first turn counts only for the typical call.
    wanted = max(max(_PERIODS * period / counted, _LEAST_TIMED) / calls for period, calls in uneven)
    factor, shares = max(1.0, min(most, wanted)), []
    for share in schedule.shares:
        in_turn = math.ceil(share.calls * share.blocks * factor * schedule.rounds / rounds)
        calls = max(1, min(share.calls, in_turn // _BLOCKS))
        shares.append(Share(calls, math.ceil(in_turn / calls)))
    return Schedule(rounds, shares), factor


def fewer_replicates(count: int, factor: float) -> int:
    return max(min(count, _FEWEST_REPLICATES), math.ceil(count / factor))


def lead_in(found: SlowCalls, timed_calls: int, replicate: int, replicates: int) -> int:
    """Gives the untimed calls that start each replicate at another point between two slow calls."""
    is_rare = timed_calls < _AMPLE_PERIODS * found.period
    return found.start_up + (found.period * replicate // replicates if is_rare else 0)
