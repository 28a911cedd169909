"""What a row's calls cost together, without the time that the machine is known to have taken."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.results.contention import Cause, contended_turns
from dlbench.results.records import Measured, Replicate, Turn
from dlbench.stats.slow_calls import CallTimes

_LONG_SAMPLE_NS = 25e6  # Cold caches add under 1% to it.
_LEAST_TURNS_TO_SKIP_ONE = 4
_SLOW_TURN = 1.75  # A busy sibling core slows a turn by less.
_BEYOND_CONTENTION = 2.0  # A rival also slows a turn in ways that no wait shows, but not this much.


@dataclass(frozen=True, slots=True)
class TurnCost:
    calls: int
    mean_ns: float  # For one call, as is the next.
    computing_ns: float


def _cost(turn: Turn, calls: int, typical_ns: float, cpu_share: float) -> TurnCost:
    # A turn's first sample pays for waking up, and for another row's data in the caches.
    samples = (turn.wall_ns[1:] if typical_ns < _LONG_SAMPLE_NS else []) or turn.wall_ns
    total_ns, whole_ns, count = sum(samples), sum(turn.wall_ns), len(samples) * calls
    excess_ns = max(0.0, total_ns - len(samples) * typical_ns)
    idle_ns = (whole_ns - turn.cpu_ns / cpu_share) * max(1, cpu_share) if cpu_share else excess_ns
    idle_ns = min(excess_ns, max(0.0, idle_ns))
    taken_ns = turn.load.taken_ns(whole_ns) if turn.load else 0
    return TurnCost(
        count, (total_ns - min(idle_ns, taken_ns)) / count, (total_ns - idle_ns) / count
    )


def turn_costs(replicate: Replicate, causes: Sequence[Cause | None]) -> list[TurnCost]:
    """A contended turn counts as a usual one, unless it holds a call that is slow by itself."""
    turns = list(zip(replicate.turns, causes, strict=True))
    clean = [turn for turn, cause in turns if not cause] or replicate.turns
    typical_ns = statistics.median(statistics.median(turn.wall_ns) for turn in clean)
    cpu_share = statistics.median(turn.cpu_ns / sum(turn.wall_ns) for turn in clean)
    costs = [_cost(turn, replicate.calls, typical_ns, cpu_share) for turn in replicate.turns]
    if all(causes) or not any(causes):
        return costs
    pairs = list(zip(costs, causes, strict=True))
    usual_ns = statistics.median(cost.mean_ns for cost, cause in pairs if not cause)
    # Threads that spin while they wait for each other compute for longer in every contended turn.
    contended_ns = sorted(cost.computing_ns for cost, cause in pairs if cause)
    typical_contended_ns = statistics.median_low(contended_ns) if len(contended_ns) > 2 else 0
    slow_ns = _BEYOND_CONTENTION * max(usual_ns, typical_contended_ns)
    return [
        TurnCost(cost.calls, usual_ns, usual_ns) if cause and cost.computing_ns < slow_ns else cost
        for cost, cause in pairs
    ]


def mean_cost(costs: Sequence[TurnCost]) -> TurnCost:
    """Sums a replicate's turns. The first may still hold some of the process's start-up."""
    costs = costs[len(costs) >= _LEAST_TURNS_TO_SKIP_ONE :]
    calls = sum(cost.calls for cost in costs)
    return TurnCost(
        calls,
        sum(cost.calls * cost.mean_ns for cost in costs) / calls,
        sum(cost.calls * cost.computing_ns for cost in costs) / calls,
    )


def spread_means_ns(costs: Sequence[TurnCost]) -> list[float]:
    """Gives each turn's mean call, with the rare slow calls shared out among all of the turns."""
    usual_ns = statistics.median(cost.mean_ns for cost in costs)
    means_ns = [
        cost.mean_ns if cost.mean_ns < _SLOW_TURN * usual_ns else usual_ns for cost in costs
    ]
    plain = [TurnCost(cost.calls, ns, ns) for cost, ns in zip(costs, means_ns, strict=True)]
    factor = mean_cost(costs).mean_ns / mean_cost(plain).mean_ns
    return [factor * mean_ns for mean_ns in means_ns]


def call_times(row: Measured, typical_s: Sequence[float], numbers: Sequence[int]) -> CallTimes:
    """Sets the mean calls of the replicates `numbers` beside their typical ones."""
    causes = contended_turns(row)
    means = [mean_cost(turn_costs(row.replicates[number], causes[number])) for number in numbers]
    return CallTimes(
        typical_s,
        [cost.mean_ns / 1e9 for cost in means],
        [cost.computing_ns / 1e9 for cost in means],
    )
