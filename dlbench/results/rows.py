"""A group's raw samples, summarised into one row for each case and contestant."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from dlbench.results.call_costs import call_costs, device_costs
from dlbench.results.contention import Cause, Contention, contended_share, judge
from dlbench.results.device_time import device_timings
from dlbench.results.records import (
    METHOD,
    Entry,
    GpuUse,
    Group,
    Measured,
    Metric,
    Reported,
    RevisionFacts,
    Roofline,
    Runtime,
    Status,
    Work,
)
from dlbench.results.served import Flaw, Served, summarise_served, unlike
from dlbench.results.step_parts import InStep, share_steps
from dlbench.results.timing import Timing, served_timing, summarise_timing
from dlbench.results.training import Training, summarise_training
from dlbench.specs.options import Value
from dlbench.specs.serving import SERVER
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

Withheld = Literal["differs", "unbuilt", "unverified"] | Flaw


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
    margin: float  # A ratio within it is `same`.
    gate: float | None  # The slowdown that fails the run.
    is_planned_baseline: bool
    regression: bool | None = None  # Known only once all of the run's rows are.
    served: Served | None = None

    @property
    def is_inexact(self) -> bool:
        """Whether its output was checked, and is further off than the user allows."""
        facts = self.runtime.module if self.runtime and self.timing else None
        return bool(facts and facts.is_past_limits(self.error))

    @property
    def mark(self) -> str:
        """Says why its time does not count as verified. It is empty for one that does."""
        if self.reported:
            return "self-reported"
        if self.verified or not self.timing:
            return ""
        return "too inexact" if self.is_inexact else "unverified"

    @property
    def route(self) -> str | None:
        if not (self.runtime and self.runtime.route):
            return None
        has_modes = self.kind not in ("transfer", "allreduce") and self.runtime.execution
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
    """Whether two rows differ in their framework, their execution mode or their dtype.

    Two servers may, for all that is known of them.
    """
    ours, theirs = (
        (row.entry.framework, row.runtime and (row.runtime.execution, row.runtime.dtype))
        for row in (one, other)
    )
    return ours != theirs or one.entry.framework == SERVER


def summarise(group: Group) -> list[Row]:
    walls, contention, numbers = judge(group)
    spoiled = {position for position, found in contention.items() if found.spoiled}
    costs, devices = call_costs(group, walls, spoiled, numbers), device_timings(group)
    wall_costs = costs
    if by_device := group.metric == "device":
        costs = device_costs(group, devices)
    medians = costs.for_ratios
    served = {
        position: found
        for position, row in enumerate(group.rows)
        if (
            found := summarise_served(
                row, range(len(row.replicates)) if position in spoiled else numbers
            )
        )
    }
    medians = {**medians, **{position: found.costs_s for position, found in served.items()}}
    pooled = {position: [geometric_mean(median).value] for position, median in medians.items()}
    summable = pooled if spoiled else medians
    clusters = [n % group.origins for n in numbers] if group.origins else ()
    waited = max((contended_share(group.rows[n].replicates) or 0 for n in contention), default=0)
    pooling = Pooling(clusters, group.trimmed, group.method >= METHOD and not by_device, waited)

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
        flaw = _serving_flaw(group, served, position, baseline)
        has_ratio = flaw in (None, "lengths", "endpoints", "failures")
        if position in medians and baseline is not None and baseline != position and has_ratio:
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
            timing = summarise_timing(
                measured, wall_s, summable[position], unevenness, device, group
            )
        if timing and position in served:
            timing = served_timing(timing, served[position])
        training = summarise_training(replicates, measured.entry)
        causes = [contention[n].cause for n in spoiled if n in (position, baseline)]
        withheld = flaw or (_withheld(measured, group) if ratio else None)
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
                verified=measured.verified and not _has_unsound_reference(measured, group),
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
                margin=group.margin,
                gate=group.gate,
                served=served.get(position),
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
    is_verified = row.verified and not _has_unsound_reference(row, group)
    return "unverified" if is_candidate and not is_verified else None


def _serving_flaw(
    group: Group, served: dict[int, Served], position: int, baseline: int | None
) -> Flaw | None:
    if baseline is None or not served.keys() >= {position, baseline}:
        return None
    ours, theirs = served[position], served[baseline]
    routes = [getattr(group.rows[n].runtime, "route", None) for n in (position, baseline)]
    return ours.flaw or theirs.flaw or (None if ours is theirs else unlike(ours, theirs, routes))


def _has_unsound_reference(row: Measured, group: Group) -> bool:
    """A file that fails its own check is random, or hides state, so it cannot pass others."""
    reference = group.rows[row.entry.baseline]
    is_file = row.kind == "judge" and bool(reference.entry.source_digest)
    return is_file and reference.status == "wrong-result"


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
