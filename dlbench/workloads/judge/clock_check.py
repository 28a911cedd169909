"""Holds the times that a row claims to the coordinator's clock, which it cannot touch."""

import itertools
import statistics
from collections.abc import Sequence

from dlbench.workloads.judge.calling import TimedCall

# Of the outer clock over a typical sample: a share, the baseline's overhead, and what waking costs.
_SHARE, _OVERHEADS, _SLACK_NS = 1.1, 1.5, 200_000
_TURNS_APART = 4


def claimed_ns(turns_ns: Sequence[Sequence[int]]) -> float:
    """A row's time may rest on a few of its turns, so slow ones must not cover for quick ones."""
    medians_ns = [max(1, statistics.median(turn)) for turn in turns_ns]
    overall_ns = statistics.median(itertools.chain(*turns_ns))
    return min(overall_ns, statistics.geometric_mean(medians_ns), _TURNS_APART * min(medians_ns))


class ClockCheck:
    """Rests on calls that had a waking to themselves, in one way of timing."""

    def __init__(self) -> None:
        self.calls: list[TimedCall] = []
        self.best_outer_ns = 1 << 62  # Of those that were checked.

    def add(self, call: TimedCall, is_checked: bool) -> None:
        self.calls.append(call)
        if is_checked:
            self.best_outer_ns = min(self.best_outer_ns, call.outer_ns)

    def overhead_ns(self) -> int:
        """Finds what our clock adds to a call: the least may be luck, and the median a stall."""
        added_ns = [max(1, call.outer_ns - call.claimed_ns) for call in self.calls]
        return min(statistics.median_low(added_ns), 2 * min(added_ns))

    @staticmethod
    def most_outer_ns(call_ns: float, usual_overhead_ns: int) -> float:
        return _SHARE * call_ns + _OVERHEADS * usual_overhead_ns + _SLACK_NS

    def contradiction(self, call_ns: float, usual_overhead_ns: int) -> str:
        seen_ns = min(call.outer_ns for call in self.calls) - usual_overhead_ns
        return (
            f"its calls seem to take {call_ns / 1e3:,.0f} µs, but by "
            f"dlbench's own clock none took less than {seen_ns / 1e3:,.0f} µs"
        )
