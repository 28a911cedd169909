"""Holds the outputs of a user's model to those of its reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlbench.specs.options import spell
from dlbench.worker.agreement import judge_within
from dlbench.worker.modules.outputs import Expected, Output, relative_error

_WORST_ERROR = 1e9  # In place of infinity, which JSON lacks.

Draws = Sequence[Sequence[Output]]  # The first few, each with all of its outputs.


@dataclass(frozen=True)
class Agreement:
    error: float  # Of the worst output.
    cosine: float | None  # Of the worst sample.
    top1: float | None


def misfit(draws: Draws, expected: Sequence[Expected]) -> str | None:
    """What is wrong at any precision."""
    for number, outputs in enumerate(draws):
        if len(outputs) != len(expected):
            return f"it has {len(outputs)} outputs instead of {len(expected)}"
        for output, own in zip(outputs, expected, strict=True):
            if output.shape != (shape := own.draws[number].shape):
                return f"{own.name} is {spell(output.shape)} instead of {spell(shape)}"
    return None


def float32_fault(draws: Draws, expected: Sequence[Expected]) -> str | None:
    for number, outputs in enumerate(draws):
        for output, own in zip(outputs, expected, strict=True):
            right = own.draws[number]
            if right.values.dtype.kind == "f" and not own.least_size:
                fault = judge_within(output.values, right.values, own.limit).fault
            else:  # Rounding can move a gradient, or an index, by a step.
                error = relative_error([output], [right], own.least_size)
                allowed = f"a relative error of {error:.1e}, where {own.limit:.1e} is allowed"
                fault = allowed if error > own.limit else None
            if fault:
                return f"{own.name} has {fault}"
    return None


def centred(draws: Draws, expected: Sequence[Expected]) -> tuple[Draws, Sequence[Expected]]:
    """Logits less their mean. A softmax ignores it, and GPT-2's is large enough to hide errors."""

    def each(outputs: Sequence[Output]) -> list[Output]:
        return [
            own._replace(values=own.values - own.values.mean(-1, keepdims=True)) for own in outputs
        ]

    return list(map(each, draws)), [own._replace(draws=each(own.draws)) for own in expected]


def measure_agreement(
    draws: Draws, expected: Sequence[Expected], batch_size: int, training: bool
) -> Agreement:
    ours = [[outputs[place] for outputs in draws] for place in range(len(expected))]
    theirs = [own.draws[: len(draws)] for own in expected]
    if training:  # One step's gradients are one vector, as the optimiser sees them.
        ours, theirs = _with_joined_gradients(ours), _with_joined_gradients(theirs)
    cosines, agreeing = list[float](), list[np.ndarray]()
    for own, outputs, right in zip(expected, ours, theirs, strict=False):
        for one, other in zip(outputs, right, strict=True):
            if other.values.dtype.kind != "f" or other.values.size < 2:
                continue
            by_sample = not training and len(other.shape) > 1 and other.shape[0] == batch_size
            cosines.append(_worst_cosine(one.values, other.values, by_sample))
            if not training and _is_logits(own, other, len(expected)):
                agreeing.append((one.values.argmax(-1) == other.values.argmax(-1)).ravel())
    return Agreement(
        min(_WORST_ERROR, max(map(relative_error, ours, theirs))),
        min(cosines, default=None),
        float(np.concatenate(agreeing).mean()) if agreeing else None,
    )


def _with_joined_gradients(outputs: list[list[Output]]) -> list[list[Output]]:
    """Given the loss and then each weight's gradient, each for all draws."""
    loss, *gradients = outputs
    joined = [
        np.concatenate([output.values.ravel() for output in draw])
        for draw in zip(*gradients, strict=True)
    ]
    return [loss, [Output(values.shape, values) for values in joined]]


def _is_logits(own: Expected, output: Output, outputs: int) -> bool:
    """By its name, or as a model's only output with one row for each sample."""
    whole_rows = len(output.shape) > 1 and 1 < output.shape[-1] == output.values.shape[-1]
    return whole_rows and ("logit" in own.name or (outputs == 1 and len(output.shape) == 2))


def _worst_cosine(ours: np.ndarray, theirs: np.ndarray, by_sample: bool) -> float:
    finite = np.isfinite(theirs)
    if not np.isfinite(ours[finite]).all():
        return 0.0
    one, other = (
        np.where(finite, own, 0).astype(np.float64).reshape(len(own) if by_sample else 1, -1)
        for own in (ours, theirs)
    )
    lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
    alike = (one == other).all(axis=1).astype(float)  # Where one of the two has no direction.
    return min(1.0, float(np.divide((one * other).sum(1), lengths, alike, where=lengths > 0).min()))
