"""How long to warm up, and how to divide a budget into replicates, rounds and blocks. Pure.

A call's time here includes that of any setup, which spends the budget too.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

LEAST_REPLICATES = 3
LEAST_ROUNDS = 2

_WINDOW_S = 0.004
_STEADY_WITHIN = 1.05
_MOST_WINDOWS = 60
_TURN_S = 0.02  # Short, so that the turns of a round meet the same machine.
_MOST_ROUNDS = 100
# For rows that suffer alike from cold caches. A median of few rounds is what would limit them.
_SHORT_TURN_S, _MANY_ROUNDS = 0.005, 12
_ALIKE_WITHIN = 4
_BLOCKS_IN_A_TURN = 5
_CALLS_IN_A_TURN = 3  # The first call of a turn finds cold caches; a median of three drops it.
_LONG_CALL_S = 0.025  # Cold caches add under 1% to it, so it can be a turn by itself.
# Tensors that nearly fill the last cache take five calls to win it back from another row.
_CALLS_IN_A_WARM_TURN = 15
_ENOUGH_ROUNDS = 5
_LONGEST_VARIED_CALL_S = 0.1  # From there on, every call of a turn counts.
_TRAINING_TURN_S = 1.0  # Long enough that cold caches at its start hardly count in the total.
_LEAST_TURNS_IN_AN_EPOCH = 4
CLOCK_WINDOW_S = 0.25  # Longer than a GPU takes to answer a power cap.
_CLOCK_STEADY_WITHIN = 1.02
_LONGEST_CLOCK_WAIT_S = 3.0


def default_replicates(budget_s: float) -> int:
    """Counts the usual replicates. Each costs an import, so more need a larger budget."""
    return LEAST_REPLICATES if budget_s < 1 else min(10, 4 + int(budget_s // 4))


def warm_up(
    time_call_s: Callable[[int], float], first_call_s: float, pilot_s: float | None, limit_s: float
) -> list[float]:
    """Times windows of calls until they stop getting faster, and returns each one's time a call.

    `time_call_s(n)` makes n calls. `pilot_s` is an earlier replicate's steady time, if any.
    """
    best_s, spent_s = first_call_s, 0.0
    windows: list[float] = []
    if pilot_s is not None and pilot_s > limit_s / 4:
        return windows  # The first call alone was a long warm-up.
    while len(windows) < _MOST_WINDOWS and spent_s < limit_s:
        calls = max(1, int(_WINDOW_S / best_s))
        windows.append(call_s := time_call_s(calls))
        spent_s += calls * call_s
        stopped_improving = call_s * _STEADY_WITHIN >= best_s
        if pilot_s is None:
            if stopped_improving and len(windows) > 1:  # Some compile on their second call.
                break
        # Slower than the pilot is either the machine or start-up: give start-up a few windows.
        elif call_s <= pilot_s * _STEADY_WITHIN or (
            stopped_improving and (len(windows) >= 3 or spent_s > limit_s / 20)
        ):
            break
        best_s = min(best_s, call_s)
    return windows


def second_look(
    time_calls_s: Callable[[int, int], Sequence[float]], pilot_s: float, limit_s: float
) -> float:
    """The pilot's time for a call, or a shorter one that a turn shows.

    A pool's new threads can share one core for the whole warm-up, and the schedule would then give
    the row a fraction of its calls. `time_calls_s(n, blocks)` gives each block's time a call.
    """
    calls = max(1, int(_WINDOW_S / pilot_s))
    blocks = min(_BLOCKS_IN_A_TURN, int(limit_s / (calls * pilot_s)))
    if blocks < _CALLS_IN_A_TURN or pilot_s > _LONG_CALL_S:
        return pilot_s
    return min(pilot_s, *time_calls_s(calls, blocks))


def steady_the_clock(run_round: Callable[[], Sequence[int]], now_s: Callable[[], float]) -> bool:
    """Runs rounds until two windows in a row have the same GPU clock. False if none did in time.

    `run_round()` gives the clock as each of its turns ended, or nothing if that cannot be read.
    """
    began_s, levels = now_s(), list[float]()
    while len(levels) < 2 or max(levels[-2:]) > _CLOCK_STEADY_WITHIN * min(levels[-2:]):
        if (window_s := now_s()) - began_s > _LONGEST_CLOCK_WAIT_S:
            return len(levels) < 2  # One round outlasted any change of the clock.
        clocks = list(run_round())
        while now_s() - window_s < CLOCK_WINDOW_S:
            clocks += run_round()
        levels.append(statistics.median(clocks or [0]))
    return True


@dataclass(frozen=True)
class Share:
    """One row's turn."""

    calls: int
    blocks: int

    def varied(self, draw: float, call_s: float) -> "Share":
        """Gives it a block more or less, so that no periodic slow call keeps its place in a turn.

        `draw` is between 0 and 1, and the same for all rows of a round.
        """
        more = draw > 2 / 3 and call_s < _LONGEST_VARIED_CALL_S
        fewer = draw < 1 / 3 and self.blocks > _CALLS_IN_A_TURN
        return Share(self.calls, self.blocks + more - fewer)


@dataclass(frozen=True)
class Schedule:
    rounds: int
    shares: list[Share]


def turns_in_an_epoch(epoch_s: float, steps: int) -> int:
    return min(steps, max(_LEAST_TURNS_IN_AN_EPOCH, round(epoch_s / _TRAINING_TURN_S)))


def schedule(
    call_times_s: Sequence[float],
    replicate_budget_s: float,
    budget_shares: Sequence[float] = (),
    alike: bool = False,
    short_turns: bool = False,
) -> Schedule:
    """Chooses a replicate's rounds and the length of each row's turn, given their times a call."""
    if alike:
        # A turn's first calls are slower, so unequal counts would bias every replicate alike.
        slowest_s = max(call_times_s)
        call_times_s = [
            slowest_s if slowest_s < _ALIKE_WITHIN * time_s else time_s for time_s in call_times_s
        ]
    slowest_calls = replicate_budget_s / max(call_times_s)
    if slowest_calls >= _CALLS_IN_A_TURN * _ENOUGH_ROUNDS:
        warm = max(_ENOUGH_ROUNDS, slowest_calls / _CALLS_IN_A_WARM_TURN)
        slowest_calls = slowest_calls / _CALLS_IN_A_TURN if short_turns else warm
    elif max(call_times_s) < _LONG_CALL_S:
        slowest_calls /= _CALLS_IN_A_TURN
    turn_s, enough = (_SHORT_TURN_S, _MANY_ROUNDS) if short_turns else (_TURN_S, _ENOUGH_ROUNDS)
    rounds = min(slowest_calls, max(replicate_budget_s / turn_s, enough), _MOST_ROUNDS)
    rounds = max(LEAST_ROUNDS, math.floor(rounds))
    shares = []
    for call_s, part in itertools.zip_longest(call_times_s, budget_shares, fillvalue=1.0):
        whole = max(1, round(replicate_budget_s / rounds / call_s))
        calls_in_turn = max(round(whole * part), min(whole, _CALLS_IN_A_TURN))
        calls = max(1, calls_in_turn // _BLOCKS_IN_A_TURN)
        shares.append(Share(calls, round(calls_in_turn / calls)))
    return Schedule(rounds, shares)
