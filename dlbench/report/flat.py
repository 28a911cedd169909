"""The flat form of a row: what CSV, JSON Lines and `dlbench.load` give."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from dlbench.report.gpu import gpu_warnings
from dlbench.report.kinds.kind import FlatRow, bounds
from dlbench.report.kinds.registry import report_of
from dlbench.report.noise import contention_warning
from dlbench.results.gate import with_regressions
from dlbench.results.reader import ResultFile
from dlbench.results.records import Entry
from dlbench.results.rows import Row, summarise

_READ_BACK = {"device", "threads", "dtype", "execution", "vendor_kernels"}


def _gpu_columns(row: Row) -> FlatRow:
    gpu = row.gpu
    names = ["name", "driver", "sm_clock_mhz", "memory_clock_mhz", "peak_memory_bytes"]
    return {
        **{
            f"gpu_{name}": getattr(gpu, name, None)
            for name in [*names, "power_w", "energy_j", "other_processes"]
        },
        "gpu_throttled_samples": row.timing.throttled_samples if row.timing else None,
        "gpu_missing": gpu.why_missing() if gpu else None,
    }


def _explained_columns(row: Row) -> FlatRow:
    part = row.in_step
    if layers := row.entry.layers:
        return {
            "layers": " ".join(layers),
            "calls": 0 if row.entry.is_empty_call else len(layers),
            "in_step_s": part.amount.value if part else None,
            **bounds(part.share if part else None, "step_share"),
        }
    if not (part and row.timing):
        return {}
    return {
        "kernels_s": part.amount.value,
        "unaccounted_s": row.timing.metric_s.value - part.amount.value,
        **bounds(part.share, "kernels_share"),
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
    entry, runtime, timing, asked = row.entry, row.runtime, row.timing, row.entry.asked
    anchored = row.anchored.ratio if row.anchored else None
    device = timing.device if timing else None
    cautions = [contention_warning(row), *gpu_warnings(row), *(runtime.warnings if runtime else ())]
    vendor = {True: "on", False: "off", None: None}[runtime.vendor_kernels if runtime else None]
    columns: FlatRow = {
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
        "vendor_kernels": vendor or asked.get("vendor_kernels"),
        "status": row.status,
        "reason": row.reason,
        **bounds(timing.time_s if timing else None, "time", "_s"),
        "first_call_s": timing.first_call_s if timing else None,
        "device_time_s": device.time_s.value if device else None,
        **bounds(row.ratio, "ratio"),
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
        **bounds(anchored, "anchor_ratio"),
        "payload_bytes": row.work.payload_bytes,
        **report_of(row).flat(row),
        **_explained_columns(row),
        "warnings": "; ".join(filter(None, cautions)) or None,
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
        "kind": row.kind,
        "contended": timing.contended if timing else None,
        "source_digest": entry.source_digest or None,
        "revision": entry.revision or None,
        "agrees": row.revision.agrees if row.revision else None,
        "regression": row.regression,
        "metric": row.metric,
        "device_time_low_s": device.time_s.low if device else None,
        "device_time_high_s": device.time_s.high if device else None,
        "device_busy_s": device.busy_s if device else None,
        "device_launches": device.launches if device else None,
        "device_method": device.method if device else None,
    }
    if row.kind not in ("script", "module", "judge"):
        return columns
    # A user's --param keeps its column, whatever its name. The settings are read back instead.
    return columns | {name: asked[name] for name in asked.keys() - _READ_BACK}


def load(path: str | os.PathLike[str]) -> list[FlatRow]:
    """The rows of a result file, one dict for each case and contestant.

    Raises ValueError if the file cannot be read as one. A damaged line gives a warning, and the
    other rows still load.
    """
    messages: list[str] = []
    runs = ResultFile(Path(path), messages.append).runs()
    summaries = ([row for group in groups for row in summarise(group)] for _, groups in runs)
    rows = [flatten(row) for summary in summaries for row in with_regressions(summary)]
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return rows
