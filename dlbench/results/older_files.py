"""What a file of an earlier release does not say, inferred once as it is read."""

import statistics

from msgspec.structs import replace

from dlbench.results.records import DeviceTurn, Group, Measured, Work

EVENTS_WITH_LAUNCH = "events with launch"


def _kind(row: Measured) -> str:
    """Infers a row's kind from its parameters, so that a user's file may have any name."""
    names = [name for name in row.entry.parameters if name != "repeat"]
    if "run_by" in names and "dtype" not in names:
        return "tool"
    if row.work.samples:
        return "model"
    if names[-1:] == ["vendor_kernels"]:  # Other kinds have more settings after it.
        return "script"
    if "vendor_kernels" not in names and "size" in names:
        return "transfer" if "transport" in names else "allreduce"
    return "kernel" if "pass" in names or row.work != Work() else "model"


def _with_device_turns(row: Measured) -> Measured:
    """Gathers the event times of older turns, which are from a stream that was not held."""
    times = [
        [time for turn in replicate.turns for time in turn.device_ns]
        for replicate in row.replicates
    ]
    if not (times and all(time and statistics.median(time) > 0 for time in times)):
        return row
    replicates = [
        replace(replicate, device_turns=[DeviceTurn(span_ns=[max(1, time) for time in times_ns])])
        for replicate, times_ns in zip(row.replicates, times, strict=True)
    ]
    return replace(row, replicates=replicates, device_method=EVENTS_WITH_LAUNCH)


def completed(group: Group) -> Group:
    if all(row.kind and not row.gpu for row in group.rows):
        return group
    rows = [replace(row, kind=row.kind or _kind(row)) for row in group.rows]
    return replace(group, rows=[_with_device_turns(row) if row.gpu else row for row in rows])
