"""The notes under a table: what ran, what was checked, and what the columns mean."""

from collections.abc import Iterable

from dlbench.report import numbers
from dlbench.report.transfers import summarise_transfers
from dlbench.results.rows import Row, disturbed_share
from dlbench.stats.power import MOST_REPLICATES


def route_of(row: Row) -> str | None:
    return row.route if row.timing else None


def number_routes(rows: list[Row]) -> dict[str, int]:
    """Each route's number, by which the rows refer to it."""
    return {route: n for n, route in enumerate(dict.fromkeys(filter(None, map(route_of, rows))), 1)}


def noise_notes(rows: Iterable[Row]) -> list[str]:
    share = disturbed_share(rows)
    return [f"The machine was noisy: {share:.0%} of the samples were disturbed."] * (share >= 0.1)


def write_notes(rows: list[Row]) -> list[str]:
    ran: dict[str, None] = {}
    for row in rows:
        if row.timing and (runtime := row.runtime):
            about = ", ".join(filter(None, [f"Python {runtime.python}", runtime.libraries]))
            label = "" if row.entry.label == row.entry.framework else f"{row.entry.label} = "
            who = f"{label}{row.entry.framework} {runtime.version} ({about})"
            ran[who + f", with {row.entry.variables}" * bool(row.entry.variables)] = None
    notes = [*ran, *(f"({number}) {route}" for route, number in number_routes(rows).items())]
    timings = [row.timing for row in rows if row.timing]
    if timings:
        unverified = sum(not row.verified for row in rows if row.timing)
        worst = max(row.error or 0.0 for row in rows if row.timing)
        checked = f"All timed outputs matched a float64 reference (worst error {worst:.0e})."
        if all(row.work.payload_bytes for row in rows if row.timing):
            checked = "Every element that arrived matched what was sent."
            if any(row.runtime and row.runtime.exchange for row in rows):
                checked = "On every rank, every element of the sum was right."
        elif not any(row.work.flops for row in rows):
            checked = f"All timed outputs were as expected (worst error {worst:.0e})."
        notes.append(f"{unverified} of these times are unverified." if unverified else checked)
        spread = "± is the time's 95% interval; " * any(item.replicates > 1 for item in timings)
        notes.append(f"{spread}first is the first call, with its start-up.")
        if limit := next((row.roofline for row in rows if shows_roof(row)), None):
            notes.append(
                f"roof is the share of what this machine's {limit.instruction_set} arithmetic or "
                "its memory allows."
            )
        notes += noise_notes(rows)
    notes += dict.fromkeys(
        f"{row.entry.label}'s figures are self-reported by {row.entry.where}, and unverified, so "
        "they get no verdict."
        for row in rows
        if row.reported
    )
    for labels in dict.fromkeys(
        tuple(row.entry.labels.items()) for row in rows if row.entry.labels
    ):
        notes.append("The config's labels: " + ", ".join(f"{key} {text}" for key, text in labels))
    notes += dict.fromkeys(
        f"Warning for {row.entry.label}: {warning}."
        for row in rows
        for warning in (row.runtime.warnings if row.runtime else ())
    )
    if any(row.forked for row in rows):
        notes.append("--start fork: the intervals omit what differs from one import to the next.")
    if any(row.verdict == "unclear" for row in rows):
        notes.append(f"unclear: the interval allows either answer. {_advice(rows)}")
    return [
        *summarise_transfers(rows),
        *notes,
        *_training_notes(rows),
        *_rank_notes(rows),
        *_gpu_notes(rows),
    ]


def _rank_notes(rows: list[Row]) -> list[str]:
    notes = []
    for row in rows:
        if not (row.timing and (runtime := row.runtime) and runtime.ranks):
            continue
        if runtime.exchange and row.work.payload_bytes:
            notes.append(
                "time is the slowest rank's; GB/s is the size over it (algorithm bandwidth)."
            )
            if row.bus_gb_per_s is None:
                notes.append(
                    f"{row.entry.label} is {runtime.exchange}, so it has no bus bandwidth."
                )
        if row.anchored:
            ranks = f"{row.anchored.value} rank{'s' * (row.anchored.value != 1)}"
            notes.append(f"scaling is samples/s for each rank, over the same with {ranks}.")
        if "compute" in row.timing.phases_s:
            notes.append(
                "A step is compute, communication left exposed, and the wait for the slowest rank. "
                f"bare is an exchange of the {numbers.size(row.work.gradient_bytes or 0)} of "
                "gradients alone; where exposed is less, the rest overlapped."
            )
        if len(hosts := {rank.host: rank for rank in runtime.ranks}) > 1:
            notes += [
                f"{name}: {rank.hostname}, {rank.machine.cpu}, {rank.machine.processors} processors"
                for name, rank in hosts.items()
            ]
    return list(dict.fromkeys(notes))


def _gpu_notes(rows: list[Row]) -> list[str]:
    notes = []
    for row in rows:
        if not (row.gpu and row.timing):
            continue
        notes.append(f"GPU: {row.gpu.name or row.gpu.uuid}, driver {row.gpu.driver or 'unknown'}")
        if row.timing.device_time_s:
            notes.append(
                "device is the CUDA-event time; the ratios are of synchronised wall times."
            )
        if row.timing.throttled_samples:
            notes.append(f"The GPU throttled while {row.entry.label} ran; those samples are kept.")
        if row.gpu.other_processes:
            notes.append("Other processes were using the GPU.")
        if row.gpu.missing:
            notes.append(f"Not measured: {row.gpu.why_missing()}")
    return list(dict.fromkeys(notes))


def _advice(rows: list[Row]) -> str:
    runs = sorted((row.settling for row in rows if row.settling), key=lambda run: run.budget_s)
    within = [run for run in runs if run.replicates <= MOST_REPLICATES]
    if not runs:
        return "More --replicates narrow it."
    if not within:
        return f"Settling it would take about {runs[0].budget_s:g} s a row, or a wider --margin."
    which = "it" if len(runs) == 1 else "them" if within == runs else f"{len(within)} of them"
    options = f"--budget {within[-1].budget_s:g} --replicates {within[-1].replicates}"
    return f"{options} would probably settle {which}."


def shows_roof(row: Row) -> bool:
    return bool(row.roofline_share and not row.work.samples)


def _training_notes(rows: list[Row]) -> list[str]:
    notes = []
    for row in rows:
        if not (row.training and row.timing):
            continue
        notes.append(
            "time is the typical step; total is all steps plus the wait for input, without testing."
        )
        if row.timing.replicates == 1:
            notes.append("One run gives no interval and no verdict; --replicates repeats it.")
        if row.training.loss_fell is False:
            notes.append(f"Warning: {row.entry.name}'s loss did not fall; try another --lr.")
    return list(dict.fromkeys(notes))
