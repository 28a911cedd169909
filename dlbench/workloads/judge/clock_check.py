"""Holds the times that a row claims to the coordinator's clock, which it cannot touch."""

import statistics
from collections.abc import Sequence

from dlbench.workloads.judge.calling import TimedCall

# Of the outer clock over a typical sample: a share, the baseline's overhead, and what waking costs.
_SHARE, _OVERHEADS, _SLACK_NS = 1.1, 1.5, 200_000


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
    def most_outer_ns(samples_ns: Sequence[int], usual_overhead_ns: int) -> float:
        return _SHARE * statistics.median(samples_ns) + _OVERHEADS * usual_overhead_ns + _SLACK_NS

    def contradiction(self, samples_ns: Sequence[int], usual_overhead_ns: int) -> str:
        seen_ns = min(call.outer_ns for call in self.calls) - usual_overhead_ns
        return (
            f"its calls seem to take {statistics.median(samples_ns) / 1e3:,.0f} µs, but by "
            f"dlbench's own clock none took less than {seen_ns / 1e3:,.0f} µs"
        )
