"""Measures how near a model's outputs are to the reference's, where no limit decides."""

import re
from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.closeness import relative_error
from dlbench.checking.reference import ExpectedOutput, NamedOutput

_WORST_ERROR = 1e9  # In place of infinity, which JSON lacks.
SCORES = re.compile("logit|prob|softmax")  # In the name of an output whose largest value is used.


class Measures(NamedTuple):
    error: float  # Of the worst output.
    cosine: Optional[float]  # Of the worst sample.
    top1: Optional[float]


def measure_outputs(
    draws: Sequence[Sequence[NamedOutput]],
    expected: Sequence[Sequence[ExpectedOutput]],
    batch_size: int,
    training: bool,
) -> Measures:
    """Takes the outputs for the first few draws. In training, they are the loss and gradients."""
    errors, cosines, agreeing = [0.0], [], []
    by_output = zip(*(_pairs(*draw, training) for draw in zip(draws, expected)))
    for pairs in (pairs for pairs in by_output if not pairs[0][1].is_random):
        ours = _joined([values for values, _ in pairs])
        errors.append(relative_error(ours, _joined([right.values for _, right in pairs])))
        for values, right in pairs:
            if right.values.dtype.kind != "f" or right.values.size < 2:
                continue
            by_sample = not training and len(right.shape) > 1 and right.shape[0] == batch_size
            cosines.append(worst_cosine(values, right.values, by_sample))
            if not training and _has_whole_rows(right) and SCORES.search(right.name.lower()):
                agreeing.append(values.argmax(-1) == right.values.argmax(-1))
    top1 = float(_joined(agreeing).mean()) if agreeing else None
    return Measures(min(_WORST_ERROR, max(errors)), min(cosines, default=None), top1)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def _has_whole_rows(output: ExpectedOutput) -> bool:
    return len(output.shape) > 1 and 1 < output.shape[-1] == output.values.shape[-1]


def _centred(logits: np.ndarray) -> np.ndarray:
    """Subtracts their mean. A softmax ignores it, and GPT-2's is large enough to hide errors."""
    finite = np.isfinite(logits)
    sums = np.where(finite, logits, 0).sum(-1, keepdims=True, dtype=np.float64)
    return np.asarray(logits - sums / np.maximum(1, finite.sum(-1, keepdims=True)))


def _pairs(
    outputs: Sequence[NamedOutput], expected: Sequence[ExpectedOutput], training: bool
) -> List[Tuple[np.ndarray, ExpectedOutput]]:
    if training:  # One step's gradients are one vector, as the optimiser sees them.
        whole = expected[1]._replace(values=_joined([right.values for right in expected[1:]]))
        gradients = _joined([output.values for output in outputs[1:]])
        return [(outputs[0].values, expected[0]), (gradients, whole)]
    return [
        (_centred(output.values), right._replace(values=_centred(right.values)))
        if "logit" in right.name and _has_whole_rows(right)
        else (output.values, right)
        for output, right in zip(outputs, expected)
    ]


def worst_cosine(ours: np.ndarray, theirs: np.ndarray, by_sample: bool) -> float:
    finite = np.isfinite(theirs)
    if not np.isfinite(ours[finite]).all():
        return 0.0
    one, other = (
        np.where(finite, side, 0).astype(np.float64).reshape(len(side) if by_sample else 1, -1)
        for side in (ours, theirs)
    )
    lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
    alike = (one == other).all(axis=1).astype(float)  # Where one of the two has no direction.
    return min(1.0, float(np.divide((one * other).sum(1), lengths, alike, where=lengths > 0).min()))
