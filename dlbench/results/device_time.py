"""A group's device turns, summarised."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from dlbench.results.records import DeviceTurn, Group, Measured
from dlbench.stats.drift import steady_medians
from dlbench.stats.intervals import Estimate, geometric_mean


@dataclass(frozen=True, slots=True)
class DeviceTiming:
    method: str
    time_s: Estimate
    busy_s: float | None
    launches: int | None
    medians_s: list[float]  # Each replicate's, as is the next.
    means_s: list[float]
    busy_medians_s: list[float]  # Behind a held stream, that is the whole time.


def _medians_s(
    rows: list[Measured], samples_ns: Callable[[DeviceTurn], list[int]]
) -> list[list[float]]:
    """Gives each row's median in each replicate."""
    by_replicate = [
        steady_medians(
            [
                [statistics.median(samples_ns(t)) / 1e9 for t in replicate.device_turns]
                for replicate in same
            ]
        )
        for same in zip(*(row.replicates for row in rows), strict=True)
    ]
    return list(map(list, zip(*by_replicate, strict=True)))


def device_timings(group: Group) -> dict[int, DeviceTiming]:
    """Summarises the rows' device times, by their position in the group."""
    rows = {n: row for n, row in enumerate(group.rows) if row.sampled and row.device_method}
    spans = _medians_s(list(rows.values()), lambda turn: turn.span_ns)
    busy = _medians_s(list(rows.values()), lambda turn: turn.busy_ns or turn.span_ns)
    timings = {}
    for (position, row), spans_s, busy_s in zip(rows.items(), spans, busy, strict=True):
        counts = [
            n
            for replicate in row.replicates
            for turn in replicate.device_turns
            for n in turn.launches
        ]
        time_s = geometric_mean(spans_s)
        timings[position] = DeviceTiming(
            method=row.device_method,
            time_s=time_s,
            busy_s=min(geometric_mean(busy_s).value, time_s.value) if counts else None,
            launches=statistics.median_low(counts) if counts else None,
            medians_s=spans_s,
            means_s=[
                statistics.fmean(time for turn in replicate.device_turns for time in turn.span_ns)
                / 1e9
                for replicate in row.replicates
            ],
            busy_medians_s=busy_s,
        )
    return timings
