"""What a row's training came to: its times, and its loss and accuracy by epoch."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dlbench.results.records import Entry, Replicate


@dataclass(frozen=True, slots=True)
class EpochSummary:
    time_s: float  # Its steps, and the waits for their input.
    loss: float | None  # The mean over its batches. None on synthetic data.
    test_loss: float | None
    accuracy: float | None


@dataclass(frozen=True, slots=True)
class Training:
    """Sums up a training run. Each figure is the mean of the replicates'."""

    epochs: list[EpochSummary]
    total_s: float
    mean_batch_s: float
    input_wait_s: float
    time_to_target_s: float | None
    loss_fell: bool | None  # None on synthetic data.


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _epochs(replicate: Replicate, real: bool) -> list[EpochSummary]:
    summaries, start = [], 0
    for epoch in replicate.epochs:
        turns, start = replicate.turns[start : start + epoch.turns], start + epoch.turns
        time_ns = sum(sum(turn.wall_ns) + sum(turn.phases_ns.get("input", [])) for turn in turns)
        loss = _mean(loss for turn in turns for loss in turn.losses) if real else None
        summaries.append(EpochSummary(time_ns / 1e9, loss, epoch.test_loss, epoch.accuracy))
    return summaries


def _fell(losses: Sequence[float]) -> bool:
    """Whether the last losses are below the first by more than the batches' own scatter."""
    count = max(1, min(len(losses) // 4, 100))
    last = losses[-count:]
    scatter = statistics.pstdev(last) * math.sqrt(2 / count)
    return statistics.fmean(last) < statistics.fmean(losses[:count]) - 2 * scatter


def summarise_training(replicates: Sequence[Replicate], entry: Entry) -> Training | None:
    if not (replicates and all(replicate.epochs for replicate in replicates)):
        return None
    real = entry.parameters.get("data") != "synthetic"
    epochs = [
        EpochSummary(
            statistics.fmean(epoch.time_s for epoch in same),
            _mean(epoch.loss for epoch in same),
            _mean(epoch.test_loss for epoch in same),
            _mean(epoch.accuracy for epoch in same),
        )
        for same in zip(*(_epochs(replicate, real) for replicate in replicates), strict=False)
    ]
    turns = [turn for replicate in replicates for turn in replicate.turns]
    waited_ns = sum(sum(turn.phases_ns.get("input", [])) for turn in turns)
    target, total_s, to_target_s = entry.parameters.get("target_accuracy"), 0.0, None
    for epoch in epochs:
        total_s += epoch.time_s
        if to_target_s is None and isinstance(target, float) and (epoch.accuracy or 0) >= target:
            to_target_s = total_s
    losses = [loss for turn in replicates[0].turns for loss in turn.losses]
    return Training(
        epochs=epochs,
        total_s=total_s,
        mean_batch_s=statistics.fmean(time for turn in turns for time in turn.wall_ns) / 1e9,
        input_wait_s=waited_ns / len(replicates) / 1e9,
        time_to_target_s=to_target_s,
        loss_fell=_fell(losses) if real and len(losses) > 1 else None,
    )
