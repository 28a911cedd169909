"""A group's raw samples, summarised into one row for each case and contestant."""

import bisect
import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from dlbench.results.call_costs import call_costs, device_costs
from dlbench.results.contention import Cause, Contention, contended_share, judge
from dlbench.results.device_time import DeviceTiming, device_timings
from dlbench.results.records import (
    METHOD,
    Entry,
    GpuUse,
    Group,
    Measured,
    Metric,
    Replicate,
    Reported,
    RevisionFacts,
    Roofline,
    Runtime,
    Status,
    Work,
)
from dlbench.results.step_parts import InStep, share_steps
from dlbench.results.training import Training, summarise_training
from dlbench.specs.options import Value
from dlbench.stats.clusters import Pooling
from dlbench.stats.host_state import LEAST_DRIFT
from dlbench.stats.intervals import (
    Estimate,
    Verdict,
    from_logs,
    geometric_mean,
    paired_ratio,
    verdict,
)
from dlbench.stats.power import log_ratios, replicates_to_settle
from dlbench.system.nvml import typical_mhz

# A sample this far above its replicate's median is counted as disturbed. It is still used.
DISTURBED_ABOVE = 1.25
_TIMED_APART = ("input", "allreduce")

Withheld = Literal["differs", "unbuilt", "unverified"]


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


@dataclass(frozen=True, slots=True)
class Anchored:
    """A row's time over the same contestant's at another value of one parameter."""

    parameter: str
    value: Value
    ratio: Estimate


@dataclass(frozen=True, slots=True)
class Settling:
    """The run that would probably turn `unclear` into a verdict."""

    budget_s: float
    replicates: int


@dataclass(frozen=True, slots=True)
class Row:
    entry: Entry
    kind: str
    work: Work
    group: str
    status: Status
    reason: str | None
    runtime: Runtime | None
    verified: bool
    error: float | None
    timing: Timing | None
    gpu: GpuUse | None
    baseline: str | None
    ratio: Estimate | None
    verdict: Verdict | None
    withheld: Withheld | None  # Why a ratio gets no verdict, whatever its interval.
    anchored: Anchored | None
    roofline: Roofline | None
    training: Training | None
    log_ratios: list[float]  # The independent values that the ratio rests on.
    pooling: Pooling
    settling: Settling | None
    contention: Contention | None
    spoiled_by: Cause | None  # The contention that spoiled its time, or its baseline's.
    forked: bool
    reported: Reported | None
    in_step: InStep | None  # Of an explained step: a kernel's calls, or all of its kernels.
    metric: Metric
    wall_verdict: Verdict | None  # Beside a verdict on device time.
    device_doubt: str
    revision: RevisionFacts | None
    gate: float | None  # The slowdown that fails the run.
    is_planned_baseline: bool
    regression: bool | None = None  # Known only once all of the run's rows are.

    @property
    def route(self) -> str | None:
        if not (self.runtime and self.runtime.route):
            return None
        has_modes = self.kind not in ("transfer", "allreduce")
        return self.runtime.route + (f", {self.runtime.execution}" if has_modes else "")

    @property
    def roofline_share(self) -> float | None:
        """The least time that arithmetic or memory would allow, over the time taken."""
        limit, work = self.roofline, self.work
        if not (self.timing and limit and limit.flop_per_s and (work.flops or work.moved_bytes)):
            return None
        least_s = max(
            (work.flops or 0) / limit.flop_per_s,
            (work.moved_bytes or 0) / (limit.bytes_per_s or math.inf),
        )
        return least_s / self.timing.metric_s.value or None

    @property
    def samples_per_s(self) -> float | None:
        samples = self.work.samples
        if samples and self.reported:
            return samples / self.reported.batch_s
        return samples / self.timing.metric_s.value if samples and self.timing else None

    def rate(self, amount: int | None) -> float | None:
        """Billions of `amount` a second."""
        return amount / self.timing.metric_s.value / 1e9 if amount and self.timing else None


def disturbed_share(rows: Iterable[Row]) -> float:
    timings = [row.timing for row in rows if row.timing]
    return sum(timing.disturbed_samples for timing in timings) / max(
        1, sum(t.samples for t in timings)
    )


def use_other_kernels(one: Measured | Row, other: Measured | Row) -> bool:
    """Whether two rows differ in their framework, their execution mode or their dtype."""
    ours, theirs = (
        (row.entry.framework, row.runtime and (row.runtime.execution, row.runtime.dtype))
        for row in (one, other)
    )
    return ours != theirs


def summarise(group: Group) -> list[Row]:
    walls, contention, numbers = judge(group)
    spoiled = {position for position, found in contention.items() if found.spoiled}
    costs, devices = call_costs(group, walls, spoiled, numbers), device_timings(group)
    wall_costs = costs
    if by_device := group.metric == "device":
        costs = device_costs(group, devices)
    medians = costs.for_ratios
    pooled = {position: [geometric_mean(median).value] for position, median in medians.items()}
    summable = pooled if spoiled else medians
    clusters = [n % group.origins for n in numbers] if group.origins else ()
    pooling = Pooling(clusters, group.trimmed, group.method >= METHOD and not by_device)

    def differ(position: int, other: int) -> bool:
        return use_other_kernels(group.rows[position], group.rows[other])

    def paired(position: int, other: int) -> list[float]:
        source = pooled if spoiled & {position, other} else medians
        logs = log_ratios(source[position], source[other])
        uneven = not costs.uneven.keys().isdisjoint({position, other})
        return pooling.independent(logs, uneven, differ(position, other))

    # Timed alone, a kernel's launches leave gaps that a step's queue would hide.
    busy = {n: device.busy_medians_s for n, device in devices.items() if by_device}
    if spoiled:
        busy = {position: [geometric_mean(times_s).value] for position, times_s in busy.items()}
    rows, shares = [], share_steps([row.entry for row in group.rows], summable, busy)
    for position, measured in enumerate(group.rows):
        baseline = _baseline(group, measured.entry.baseline)
        ratio, logs, wall_word = None, [], None
        if position in medians and baseline is not None and baseline != position:
            ratio = from_logs(logs := paired(position, baseline))
            if by_device and not spoiled & {position, baseline}:
                wall_word = verdict(
                    paired_ratio(*map(wall_costs.for_ratios.__getitem__, (position, baseline))),
                    group.margin,
                )
        replicates = measured.replicates if position in medians else []
        timing = None
        if replicates:
            device = devices.get(position)
            if device and by_device:
                device = dataclasses.replace(
                    device, time_s=geometric_mean(costs.for_times[position])
                )
            wall_s, unevenness = wall_costs.for_times[position], costs.unevenness(position)
            timing = _timing(measured, wall_s, summable[position], unevenness, device, group)
        training = summarise_training(replicates, measured.entry)
        causes = [contention[n].cause for n in spoiled if n in (position, baseline)]
        withheld = _withheld(measured, group) if ratio else None
        drifts = pooling.has_host_drift and differ(position, baseline or 0)
        judged = not withheld and (training is None or len(replicates) > 1)
        word = verdict(ratio, group.margin) if ratio and judged else None
        rows.append(
            Row(
                entry=measured.entry,
                kind=measured.kind,
                work=measured.work,
                group=group.id,
                status=measured.status,
                reason=measured.reason,
                runtime=measured.runtime,
                verified=measured.verified,
                error=measured.error,
                timing=timing,
                gpu=_gpu_while_timed(measured, group.metric),
                baseline=None if baseline is None else group.rows[baseline].entry.name,
                ratio=ratio,
                verdict=word,
                withheld=withheld,
                anchored=_anchored(group, position, paired),
                roofline=measured.roofline,
                training=training,
                log_ratios=logs,
                pooling=pooling,
                contention=contention.get(position),
                spoiled_by=causes[0] if causes and timing else None,
                forked=group.forked,
                reported=measured.reported,
                in_step=shares.get(position),
                metric=group.metric,
                wall_verdict=wall_word,
                device_doubt=measured.device_doubt,
                revision=measured.revision,
                gate=group.gate,
                is_planned_baseline=measured.entry.baseline == position,
                settling=_settling(logs, group, len(numbers), drifts)
                if word == "unclear" and not training
                else None,
            )
        )
    return rows


def _withheld(row: Measured, group: Group) -> Withheld | None:
    """Tells whether the two rows may have done other work than they were to be compared on."""
    if row.revision and row.revision.agrees is False and not group.results_may_differ:
        return "differs"
    if row.revision and row.revision.unbuilt:
        return "unbuilt"
    is_candidate = row.runtime and row.runtime.judged and row.runtime.judged.is_candidate
    return "unverified" if is_candidate and not row.verified else None


def _settling(logs: list[float], group: Group, replicates: int, drifts: bool) -> Settling | None:
    if (count := replicates_to_settle(logs, group.margin, LEAST_DRIFT if drifts else 0)) is None:
        return None
    growth = count / len(logs)
    count = math.ceil(growth * replicates) if group.trimmed or group.origins else count
    return Settling(float(f"{group.budget_s * growth:.2g}"), count)


def _baseline(group: Group, planned: int) -> int | None:
    """The planned baseline or, if that has no time, the first of its rivals that has one."""
    rivals = [index for index, row in enumerate(group.rows) if row.entry.baseline == planned]
    return next((index for index in [planned, *rivals] if group.rows[index].sampled), None)


def _anchored(
    group: Group, position: int, paired: Callable[[int, int], list[float]]
) -> Anchored | None:
    row = group.rows[position]
    if (anchor := row.entry.anchor) is None or not (row.sampled and group.rows[anchor].sampled):
        return None
    for parameter, value in group.rows[anchor].entry.parameters.items():
        if row.entry.parameters.get(parameter) != value:
            return Anchored(parameter, value, from_logs(paired(position, anchor)))
    return None


def _gpu_while_timed(measured: Measured, metric: Metric) -> GpuUse | None:
    """Gives the GPU's use with the clock of the turns, which a longer burst need not have."""
    if measured.gpu is None or measured.status != "ok":
        return None
    clocks = [
        turn.gpu_clock_mhz
        for replicate in measured.replicates
        for turn in (replicate.device_turns if metric == "device" else replicate.turns)
    ]
    return replace(measured.gpu, sm_clock_mhz=typical_mhz(clocks) or measured.gpu.sm_clock_mhz)


def _throttled_samples(replicates: list[Replicate]) -> int | None:
    known = [turn for item in replicates for turn in item.turns if turn.throttling is not None]
    return sum(len(turn.wall_ns) for turn in known if turn.throttling) if known else None


def _timing(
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


def _within(whole_s: float, phases_s: dict[str, float]) -> dict[str, float]:
    """Scales the phases to fit their call, since noise can put one's median above it."""
    parts_s = {name: time_s for name, time_s in phases_s.items() if name not in _TIMED_APART}
    if max(parts_s.values(), default=0) <= whole_s:
        return phases_s
    scale = whole_s / sum(parts_s.values())
    return phases_s | {name: time_s * scale for name, time_s in parts_s.items()}


def _percentiles_s(replicates: list[Replicate]) -> dict[int, float]:
    if any(item.calls > 1 for item in replicates):
        return {}
    times = sorted(
        time / 1e9 for item in replicates for turn in item.turns for time in turn.wall_ns
    )
    tails = [rank for rank in (90, 99) if len(times) * (100 - rank) >= 1000]
    return {
        50: statistics.median(times),
        **{rank: times[len(times) * rank // 100] for rank in tails},
    }
