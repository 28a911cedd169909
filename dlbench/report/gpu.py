"""What a table says of rows that ran on a GPU."""

from collections import Counter
from collections.abc import Iterator

from dlbench.report.table import Caution
from dlbench.results.grouping import grouped
from dlbench.results.older_files import EVENTS_WITH_LAUNCH
from dlbench.results.rows import Row
from dlbench.results.timing import Timing

_MOSTLY = 0.5
_SHORT_CALL_S = 1e-4  # Launching and waiting take some tens of microseconds.
_METHODS = {
    "cupti": "from a call's first start to its last end on any stream, by CUPTI",
    "events": "by CUDA events on the framework's own stream, which miss work on any other",
    EVENTS_WITH_LAUNCH: "by CUDA events on an idle stream, and so includes the launch",
}
_LAUNCHING = (
    "most of the wall time is launching and waiting; --metric device, or a larger case, compares "
    "the GPU's work"
)
_GAPS = "for most of the device time the GPU waits for launches, which CUPTI slows"
_SHORT = "a call this short may be mostly launching and waiting"


def busy_share(timing: Timing) -> float | None:
    """Gives the share of the wall time for which the GPU was busy."""
    busy_s = timing.device and timing.device.busy_s
    return min(1.0, busy_s / timing.time_s.value) if busy_s else None


def gpu_warnings(row: Row) -> Iterator[str]:
    if not (row.timing and (row.timing.device or row.entry.asked.get("device", "cpu") != "cpu")):
        return
    device, metric_s = row.timing.device, row.timing.metric_s.value
    if device and (device.busy_s or device.time_s.value) < _MOSTLY * metric_s:
        yield _GAPS if row.metric == "device" else _LAUNCHING
    if not device and metric_s < _SHORT_CALL_S and row.kind != "transfer":
        yield _SHORT
    if row.device_doubt:
        event = "fell back to CUDA events" if device else "is missing"
        yield f"device time {event}: {row.device_doubt}"
    if {row.verdict, row.wall_verdict} == {"faster", "slower"}:
        yield f"it is {row.verdict} on the device, but {row.wall_verdict} by wall time"


def _names(rows: list[Row], among: list[Row]) -> str:
    counts, totals = (Counter(row.entry.name for row in members) for members in (rows, among))
    return ", ".join(
        name if count == totals[name] else f"{name} ({count} of {totals[name]} cases)"
        for name, count in counts.items()
    )


def _method(row: Row) -> str:
    return row.timing.device.method if row.timing and row.timing.device else ""


def gpu_notes(rows: list[Row]) -> Iterator[str]:
    timed = [row for row in rows if row.timing]
    for gpu in (row.gpu for row in timed if row.gpu):
        yield f"GPU: {gpu.name or gpu.uuid}, driver {gpu.driver or 'unknown'}"
    methods = grouped(filter(_method, timed), _method)
    for method, members in methods.items():
        whose = f" of {_names(members, timed)}" if len(methods) > 1 else ""
        yield f"The device time{whose} is {_METHODS.get(method, f'by {method}')}."
    if any(row.metric == "device" for row in timed):
        yield "Where the metric is device, ratios and rates rest on that, and not on the wall time."
    elif methods:
        yield "Ratios and rates rest on the wall time, with each framework's own wait."
    warned = [(row, warning) for row in timed for warning in gpu_warnings(row)]
    for warning, pairs in grouped(warned, lambda pair: pair[1]).items():
        yield Caution(f"Warning for {_names([row for row, _ in pairs], timed)}: {warning}.")
    for row in timed:
        if row.timing and row.timing.throttled_samples:
            yield Caution(f"The GPU throttled while {row.entry.label} ran; those samples are kept.")
        if row.gpu and row.gpu.other_processes:
            yield Caution("Other processes were using the GPU.")
        if row.gpu and row.gpu.missing:
            yield f"Not measured: {row.gpu.why_missing()}"
