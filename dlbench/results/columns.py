"""The flat form of a row: what CSV, JSON Lines and `dlbench.load` give."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from dlbench.results.reader import ResultFile
from dlbench.results.records import Entry, Group, Measured, Work
from dlbench.results.rows import Row, summarise
from dlbench.stats.intervals import Estimate

Cell = str | int | float | bool | None
FlatRow = dict[str, Cell]


def _bounds(estimate: Estimate | None, *names: str) -> FlatRow:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return dict(zip(names, values, strict=True))


def _gpu_columns(row: Row) -> FlatRow:
    gpu = row.gpu
    return {
        "gpu_name": gpu.name if gpu else None,
        "gpu_driver": gpu.driver if gpu else None,
        "gpu_sm_clock_mhz": gpu.sm_clock_mhz if gpu else None,
        "gpu_memory_clock_mhz": gpu.memory_clock_mhz if gpu else None,
        "gpu_peak_memory_bytes": gpu.peak_memory_bytes if gpu else None,
        "gpu_power_w": gpu.power_w if gpu else None,
        "gpu_energy_j": gpu.energy_j if gpu else None,
        "gpu_other_processes": gpu.other_processes if gpu else None,
        "gpu_throttled_samples": row.timing.throttled_samples if row.timing else None,
        "gpu_missing": gpu.why_missing() if gpu else None,
    }


def _transfer_columns(row: Row) -> FlatRow:
    if row.entry.benchmark != "grpc" or row.work.samples:
        return {}
    percentiles = row.timing.percentiles_s if row.timing else {}
    return {
        "median_s": percentiles.get(50),
        "p90_s": percentiles.get(90),
        "p99_s": percentiles.get(99),
        "tcp_share": row.tcp_share,
        "connect_s": row.timing.connect_s if row.timing else None,
        **dict.fromkeys(["serialise_s", "transfer_s", "deserialise_s"]),
    }


def _rank_columns(row: Row) -> FlatRow:
    if row.entry.benchmark == "allreduce" and row.work.payload_bytes:
        own: FlatRow = {
            "algorithm_gb_per_s": row.rate(row.work.payload_bytes),
            "bus_gb_per_s": row.bus_gb_per_s,
        }
    elif row.work.gradient_bytes:
        names = [f"scaling_efficiency{end}" for end in ("", "_low", "_high")]
        own = {
            "gradient_bytes": row.work.gradient_bytes,
            **_bounds(row.scaling_efficiency, *names),
            **dict.fromkeys(["compute_s", "communication_s", "waiting_s", "allreduce_s"]),
        }
    else:
        return {}
    runtime = row.runtime
    return {
        **own,
        "exchange": runtime.exchange if runtime else None,
        "rank_hosts": " ".join(rank.host for rank in runtime.ranks) if runtime else None,
    }


def _explained_columns(row: Row) -> FlatRow:
    part, ends = row.in_step, ("", "_low", "_high")
    if layers := row.entry.layers:
        return {
            "layers": " ".join(layers),
            "calls": 0 if row.entry.is_empty_call else len(layers),
            "in_step_s": part.amount.value if part else None,
            **_bounds(part.share if part else None, *(f"step_share{end}" for end in ends)),
        }
    if not (part and row.timing):
        return {}
    return {
        "kernels_s": part.amount.value,
        "unaccounted_s": row.timing.time_s.value - part.amount.value,
        **_bounds(part.share, *(f"kernels_share{end}" for end in ends)),
    }


def _series(values: Sequence[float | None]) -> str | None:
    return " ".join(f"{value:.5g}" for value in values if value is not None) or None


def _training_columns(row: Row) -> FlatRow:
    if (training := row.training) is None:
        return {"loss": None, "accuracy": None}
    epochs = training.epochs
    return {
        "loss": epochs[-1].loss,
        "accuracy": epochs[-1].accuracy,
        "test_loss": epochs[-1].test_loss,
        "total_s": training.total_s,
        "mean_batch_s": training.mean_batch_s,
        "input_wait_s": training.input_wait_s,
        "time_to_target_s": training.time_to_target_s,
        "epoch_times_s": _series([epoch.time_s for epoch in epochs]),
        "epoch_losses": _series([epoch.loss for epoch in epochs]),
        "epoch_accuracies": _series([epoch.accuracy for epoch in epochs]),
    }


def _reported_columns(row: Row) -> FlatRow:
    if (reported := row.reported) is None:
        return {}
    epochs = reported.epochs
    return {
        "time_s": reported.batch_s,
        "timer": "self-reported",
        "route": row.entry.where,
        "loss": epochs[-1].loss if epochs else None,
        "accuracy": epochs[-1].accuracy if epochs else None,
        "total_s": reported.total_s,
        "mean_batch_s": reported.batch_s,
        "epoch_losses": _series([epoch.loss for epoch in epochs]),
        "epoch_accuracies": _series([epoch.accuracy for epoch in epochs]),
    }


def typed_columns(entry: Entry) -> FlatRow:
    """What a config or a suite said, as opposed to what was measured."""
    labels = {key if key == "flag" else f"typed_{key}": text for key, text in entry.labels.items()}
    return {**labels, **({"variables": entry.variables} if entry.variables else {})}


def flatten(row: Row) -> FlatRow:
    entry, runtime, timing, asked = row.entry, row.runtime, row.timing, row.entry.parameters
    anchored = row.anchored.ratio if row.anchored else None
    vendor = runtime.vendor_kernels if runtime else None
    return {
        "benchmark": entry.benchmark,
        "case": entry.case,
        **asked,
        "label": entry.label,
        "framework": entry.framework,
        "framework_version": runtime.version if runtime else None,
        # A row that never ran keeps what was asked for, so that it can still be told apart.
        "device": (runtime and runtime.device) or asked.get("device"),
        "threads": runtime.threads if runtime else asked.get("threads"),
        "dtype": (runtime and runtime.dtype) or asked.get("dtype"),
        "execution": (runtime and runtime.execution) or asked.get("execution"),
        "vendor_kernels": asked.get("vendor_kernels")
        if vendor is None
        else "on"
        if vendor
        else "off",
        "status": row.status,
        "reason": row.reason,
        **_bounds(timing.time_s if timing else None, "time_s", "time_low_s", "time_high_s"),
        "first_call_s": timing.first_call_s if timing else None,
        "device_time_s": timing.device_time_s if timing else None,
        **_bounds(row.ratio, "ratio", "ratio_low", "ratio_high"),
        "verdict": row.verdict,
        "settle_budget_s": row.settling.budget_s if row.settling else None,
        "settle_replicates": row.settling.replicates if row.settling else None,
        "group": row.group,
        "baseline": row.baseline,
        "verified": row.verified,
        "error": row.error,
        "timer": runtime.timer if runtime else None,
        "route": row.route,
        "flops": row.work.flops,
        "gflop_per_s": row.rate(row.work.flops),
        "gb_per_s": row.rate(row.work.moved_bytes),
        "roofline_share": row.roofline_share,
        **_bounds(anchored, "anchor_ratio", "anchor_ratio_low", "anchor_ratio_high"),
        "payload_bytes": row.work.payload_bytes,
        **_transfer_columns(row),
        **_rank_columns(row),
        **_explained_columns(row),
        "warnings": ("; ".join(runtime.warnings) or None) if runtime else None,
        "parameters": runtime.parameters if runtime else None,
        "samples_per_s": row.samples_per_s,
        **_training_columns(row),
        "replicates": timing.replicates if timing else None,
        "samples": timing.samples if timing else None,
        "disturbed_samples": timing.disturbed_samples if timing else None,
        "cpu_share": timing.cpu_share if timing else None,
        "peak_resident_bytes": timing.peak_resident_bytes if timing else None,
        **_gpu_columns(row),
        **{f"{name}_s": time for name, time in (timing.phases_s if timing else {}).items()},
        **_reported_columns(row),
        **typed_columns(entry),
    }


def _column_names() -> frozenset[str]:
    failed = Measured(entry=Entry.of_no_case(""), work=Work(), status="crash")
    group = Group(id="", budget_s=0, margin=0, elapsed_s=0, rows=[failed])
    return frozenset(flatten(summarise(group)[0]))


RESERVED = _column_names()  # A user's own parameter cannot have one of these names.


def load(path: str | os.PathLike[str]) -> list[FlatRow]:
    """The rows of a result file, one dict for each case and contestant.

    Raises ValueError if the file cannot be read as one. A damaged line gives a warning, and the
    other rows still load.
    """
    file = ResultFile(Path(path), lambda message: warnings.warn(message, stacklevel=5))
    return [flatten(row) for group in file.groups() for row in summarise(group)]
