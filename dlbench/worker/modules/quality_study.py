"""The reference's answers on the batches that a model's quality is measured on."""

import math
from typing import Callable, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.checking.quality import COSINE, OWN, QualityMeasure
from dlbench.frameworks.backend import Arrays
from dlbench.worker.modules import samples

_USUAL_CHOICES, _EMBEDDINGS = 256, 64
_PATIENCE_S = 20.0  # Of the reference's calls, unless fewer would show nothing.
_MOST_OWN_VALUES = 1 << 24


class Wanted(NamedTuple):
    """What a command's contestants need of the reference."""

    calibrates: bool = False  # One is in int8.
    narrows: bool = False  # One is in reduced precision, so that its quality is in doubt.
    least_choices: int = 0  # With fewer, not even full agreement would show the least quality.


class QualityStudy(NamedTuple):
    measure: QualityMeasure
    draws: List[int]  # The checked ones come first.
    answers: List[List[np.ndarray]]  # For each draw. The file's own measure needs none.
    distinct: int  # How many different samples they hold.


def samples_wanted(
    measure: Optional[QualityMeasure],
    wanted: Wanted,
    first: Sequence[np.ndarray],
    batch_size: int,
    call_s: float,
) -> int:
    """Counts the samples to measure on, given the answers for one batch and its time."""
    if measure is None or not wanted.narrows:
        return 0
    if measure.name == COSINE:
        return min(_EMBEDDINGS, int(batch_size * _PATIENCE_S / call_s))
    affordable, choices = batch_size * _PATIENCE_S / call_s, 1.0  # The last is for each sample.
    if measure.name == OWN:
        affordable = min(
            affordable, batch_size * _MOST_OWN_VALUES / max(1, sum(a.size for a in first))
        )
    else:
        choices = max(1, len(first[0])) / batch_size / (2 if first[0].dtype.kind == "f" else 1)
    ample = max(_USUAL_CHOICES / max(1, choices), 4 * wanted.least_choices / choices)
    return math.ceil(max(wanted.least_choices / choices, min(ample, affordable)))


def study_quality(
    measure: Optional[QualityMeasure],
    saved: samples.SavedDraws,
    folder: str,
    run: Callable[[Arrays], List[np.ndarray]],
) -> Optional[QualityStudy]:
    if measure is None:
        return None
    draws = (samples.load_draw(folder, number) for number in saved.measured if measure.name != OWN)
    answers = [measure.answers(run(inputs), inputs) for inputs in draws]
    return QualityStudy(measure, saved.measured, answers, saved.distinct)
