"""One row's samples, summarised into its time, its tails and its phases."""

import bisect
import statistics
from dataclasses import dataclass, replace

from dlbench.results.contention import contended_share
from dlbench.results.device_time import DeviceTiming
from dlbench.results.records import Group, Measured, Replicate
from dlbench.results.served import Served
from dlbench.stats.intervals import Estimate, geometric_mean

# A sample this far above its replicate's median is counted as disturbed. It is still used.
DISTURBED_ABOVE = 1.25
_TIMED_APART = ("input", "allreduce")


@dataclass(frozen=True, slots=True)
class Timing:
    time_s: Estimate
    device: DeviceTiming | None
    metric_s: Estimate  # The one of those two that ratios and rates rest on.
    first_call_s: float
    throttled_samples: int | None
    replicates: int
    samples: int
    disturbed_samples: int
    cpu_share: float  # CPU time over wall time: about the number of busy threads.
    peak_resident_bytes: int | None
    phases_s: dict[str, float]
    contended: float | None
    # Each replicate's, by the metric. If contention spoiled a row of the group, just one.
    medians_s: list[float]
    unevenness: float | None  # The mean call over the typical one, where the ratio counts that.
    longest_run: int  # The most calls that one process made.
    connect_s: float | None
    percentiles_s: dict[int, float]  # Of calls timed singly, where ten or more lie beyond.
    slowest_first_call_s: float
    operators_s: list[dict[str, float]]  # Each replicate's, if it was profiled.


def _throttled_samples(replicates: list[Replicate]) -> int | None:
    known = [turn for item in replicates for turn in item.turns if turn.throttling is not None]
    return sum(len(turn.wall_ns) for turn in known if turn.throttling) if known else None


def summarise_timing(
    measured: Measured,
    medians: list[float],
    summable: list[float],
    unevenness: float | None,
    device: DeviceTiming | None,
    group: Group,
) -> Timing:
    # A worker's later replicates find its start-up done.
    started = measured.replicates[: (group.reloaded and group.origins) or None]
    samples = disturbed = wall_ns = cpu_ns = 0
    phases: dict[str, list[float]] = {}
    for replicate in measured.replicates:
        times = sorted([time for turn in replicate.turns for time in turn.wall_ns])
        limit = DISTURBED_ABOVE * statistics.median(times)
        samples += len(times)
        disturbed += len(times) - bisect.bisect(times, limit)
        wall_ns += sum(times)
        for turn in replicate.turns:
            cpu_ns += turn.cpu_ns
            for name, parts in turn.phases_ns.items():
                wall_ns += sum(parts) * (name == "input")  # The one phase outside a sample.
                phases.setdefault(name, []).extend(part / replicate.calls / 1e9 for part in parts)
    peaks = [item.peak_resident_bytes for item in measured.replicates if item.peak_resident_bytes]
    connects = [item.connect_ns / 1e9 for item in measured.replicates if item.connect_ns]
    time_s = geometric_mean(medians)
    phases_s = {name: statistics.median(parts) for name, parts in phases.items() if parts}
    return Timing(
        time_s=time_s,
        first_call_s=statistics.median(item.first_call_ns for item in started) / 1e9,
        device=device,
        metric_s=device.time_s if device and group.metric == "device" else time_s,
        throttled_samples=_throttled_samples(measured.replicates),
        replicates=len(medians),
        samples=samples,
        disturbed_samples=disturbed,
        cpu_share=cpu_ns / wall_ns,
        peak_resident_bytes=max(peaks, default=None),
        phases_s=_within(time_s.value, phases_s),
        contended=contended_share(measured.replicates),
        medians_s=summable,
        unevenness=unevenness,
        longest_run=max(
            replicate.scouted_calls
            + replicate.calls * sum(len(turn.wall_ns) for turn in replicate.turns)
            for replicate in measured.replicates
        ),
        connect_s=statistics.median(connects) if connects else None,
        percentiles_s=_percentiles_s(measured.replicates),
        slowest_first_call_s=max(item.first_call_ns for item in measured.replicates) / 1e9,
        operators_s=[
            {name: time_ns / 1e9 for name, time_ns in item.operators_ns.items()}
            for item in measured.replicates
            if item.operators_ns
        ],
    )


def served_timing(timing: Timing, served: Served) -> Timing:
    """Under load, the time is the mean latency, and no request counts as disturbed or uneven."""
    tails_s = {rank: s for (name, rank), s in served.percentiles_s.items() if name == "latency"}
    return replace(
        timing,
        time_s=geometric_mean(served.latencies_s),
        metric_s=geometric_mean(served.costs_s),
        samples=served.requests,
        disturbed_samples=0,
        unevenness=None,
        percentiles_s=tails_s,
    )


def _within(whole_s: float, phases_s: dict[str, float]) -> dict[str, float]:
    """Scales the phases to fit their call, since noise can put one's median above it."""
    parts_s = {name: time_s for name, time_s in phases_s.items() if name not in _TIMED_APART}
    if max(parts_s.values(), default=0) <= whole_s:
        return phases_s
    scale = whole_s / sum(parts_s.values())
    return phases_s | {name: time_s * scale for name, time_s in parts_s.items()}


def _percentiles_s(replicates: list[Replicate]) -> dict[int, float]:
    turns = [turn for item in replicates for turn in item.turns]
    if any(item.calls > 1 for item in replicates) and not turns[0].call_ns:
        return {}
    times = sorted(time / 1e9 for turn in turns for time in turn.call_ns or turn.wall_ns)
    tails = [rank for rank in (90, 99) if len(times) * (100 - rank) >= 1000]
    return {
        50: statistics.median(times),
        **{rank: times[len(times) * rank // 100] for rank in tails},
    }
