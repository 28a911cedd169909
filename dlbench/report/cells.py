"""The figures that a table shows for each row."""

import math

from dlbench.report import numbers
from dlbench.report.notes import shows_roof
from dlbench.results.rows import Row, Timing
from dlbench.results.training import EpochSummary, Training

_LAST = ("ratio [95%]", "verdict")
_PARTS = {"compute": "compute", "communication": "exposed", "waiting": "wait", "allreduce": "bare"}


def fill_columns(rows: list[Row]) -> dict[str, list[str]]:
    """By heading, a cell for each row. A column that would be empty is left out."""
    cells = [_cells(row, row.timing) if row.timing else _reported_cells(row) for row in rows]
    names = dict.fromkeys(name for own in cells for name in own)
    if not any(row.verdict for row in rows):
        names.pop("verdict", None)
    ordered = sorted(names, key=lambda name: name in _LAST)
    columns = {name: [own.get(name, "") for own in cells] for name in ordered}
    return {name: column for name, column in columns.items() if any(column)}


def _cells(row: Row, timing: Timing) -> dict[str, str]:
    digits, device_s = numbers.supported_digits(timing.time_s), timing.device_time_s
    cells = {
        "time": numbers.duration(timing.time_s.value, digits),
        "±": numbers.percent(numbers.spread(timing.time_s)),
        "device": numbers.duration(device_s, digits) if device_s else "",
        **(_model_cells if row.work.samples else _kernel_cells)(row, timing, digits),
        "first": numbers.duration(timing.first_call_s),
        **(_training_cells(row, row.training) if row.training else {}),
        "ratio [95%]": numbers.ratio_with_interval(row.ratio) if row.ratio else "",
        "verdict": row.verdict or ("baseline" if row.baseline == row.entry.name else ""),
    }
    if row.work.payload_bytes:
        cells.update(_transfer_cells(row, timing))
    elif row.work.gradient_bytes:
        cells.update(_scaling_cells(row, timing))
    elif anchored := row.anchored:
        cells[f"vs {anchored.parameter} {anchored.value}"] = numbers.ratio_in_brief(anchored.ratio)
    return cells


def _reported_cells(row: Row) -> dict[str, str]:
    if (reported := row.reported) is None:
        return {}
    return {
        "time": numbers.duration(reported.batch_s, 3),
        "samples/s": numbers.significant(row.samples_per_s or 0, 3),
        "total": numbers.duration(reported.total_s, 3),
        "mean batch": numbers.duration(reported.batch_s, 3),
    }


def _kernel_cells(row: Row, timing: Timing, digits: int) -> dict[str, str]:
    by_bytes = row.work.rate == "bytes"
    rate = row.rate(row.work.moved_bytes if by_bytes else row.work.flops)
    return {
        "GB/s" if by_bytes else "GFLOP/s": numbers.significant(rate, digits) if rate else "",
        "bus GB/s": numbers.significant(bus, digits) if (bus := row.bus_gb_per_s) else "",
        "roof": numbers.percent(row.roofline_share) if shows_roof(row) else "",
    }


def _model_cells(row: Row, timing: Timing, digits: int) -> dict[str, str]:
    peak = row.gpu.peak_memory_bytes if row.gpu else timing.peak_resident_bytes
    return {
        "samples/s": numbers.significant(row.samples_per_s or 0, digits),
        "memory": numbers.size(peak) if peak else "",
    }


def _transfer_cells(row: Row, timing: Timing) -> dict[str, str]:
    times_s = {
        **{f"p{rank}": timing.percentiles_s.get(rank) for rank in (90, 99)},
        **timing.phases_s,
        "connect": timing.connect_s,
    }
    cells = {name: numbers.duration(time_s) if time_s else "" for name, time_s in times_s.items()}
    return {"of tcp": numbers.percent(row.tcp_share), **cells}


def _scaling_cells(row: Row, timing: Timing) -> dict[str, str]:
    efficiency = row.scaling_efficiency
    cells = {"scaling": numbers.share_with_interval(efficiency) if efficiency else ""}
    for phase, heading in _PARTS.items():
        if (time_s := timing.phases_s.get(phase)) is not None:
            cells[heading] = numbers.duration(time_s) if time_s > 0 else "0"
    return cells


def _training_cells(row: Row, training: Training) -> dict[str, str]:
    cells = {
        "total": numbers.duration(training.total_s, 3),
        "mean batch": numbers.duration(training.mean_batch_s, 3),
        "input wait": numbers.duration(training.input_wait_s),
    }
    if "target_accuracy" in row.entry.parameters:
        reached_s = training.time_to_target_s
        cells["to target"] = "not reached" if reached_s is None else numbers.duration(reached_s, 3)
    return cells


def epoch_cells(row: Row, epoch: EpochSummary) -> dict[str, str]:
    def figure(value: float | None) -> str:
        if value is None:
            return ""
        return numbers.significant(value, 4) if 1e-4 <= value < 1e7 else f"{value:.3g}"

    cells = {
        "time": numbers.duration(epoch.time_s, 3),
        "loss": figure(epoch.loss),
        "test loss": figure(epoch.test_loss),
        "accuracy": "" if epoch.accuracy is None else f"{epoch.accuracy:.2%}",
    }
    if str(row.entry.parameters.get("data")).startswith("text-") and epoch.test_loss is not None:
        cells["perplexity"] = figure(math.exp(min(epoch.test_loss, 700)))
    return cells
