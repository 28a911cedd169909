"""A model's outputs as they travel to the coordinator, and what they are held to."""

from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.checking.reference import ExpectedOutput, NamedOutput
from dlbench.checking.updates import Update
from dlbench.specs.module import Traits
from dlbench.worker.modules.quality_study import QualityStudy

PREPROCESSING = "preprocessing"  # In a case's folder: what is saved beside its model.
_MOST_VALUES = 1 << 23  # Over all outputs and draws of a case.


class Traffic(NamedTuple):
    """The values that a language model must read for its last token."""

    weights: int
    cache: int
    sees_all: bool  # Every layer attends to the whole context, with no window.


class ModelStudy(NamedTuple):
    """What the reference's worker has found out about a model, with its right answers."""

    name: str  # What it is, in a phrase.
    about: str  # The model and its inputs, in a sentence.
    batch_size: int
    weights: int  # How many.
    draws: int  # Of inputs to check with.
    kept: int  # The most values of one output that are compared.
    expected: List[List[ExpectedOutput]]  # For each draw. Empty if there is no reference.
    doubt: str = ""  # Why a row that passes is still unverified.
    narrow: str = ""  # A dtype below float32 that the model computes in, or its file holds.
    traits: Traits = Traits()
    attends: bool = False  # It calls scaled_dot_product_attention.
    traffic: Optional[Traffic] = None
    calibration: Sequence[int] = ()  # The numbers of the draws to calibrate int8 with.
    samples_needed: int = 0  # If those had to be the checked ones, how many would be enough.
    has_slack: bool = False  # Or else it is worked out only for a row that fails without it.
    quality: Optional[QualityStudy] = None
    mix: int = 0  # Where batches differ in shape, a timed call runs so many of the first draws.
    preparing: str = ""  # The lines that make a saved model's inputs.
    updates: Sequence[Update] = ()  # In training, the optimiser's on the first draws.
    update_limit: float = 0.0


def values_kept(outputs: int, draws: int) -> int:
    return max(1024, _MOST_VALUES // (max(1, outputs) * draws))


def thin(array: np.ndarray, most: int, name: str = "") -> NamedOutput:
    """Takes at most that many values, with every sample and a whole last axis if it can."""
    if array.size <= most:
        return NamedOutput(name, array.dtype.name, array.shape, array)
    rows = array.reshape((len(array), -1, array.shape[-1]) if array.ndim > 1 else (1, -1, 1))
    for axis in (1, 0, 2):
        length = rows.shape[axis]
        if rows.size > most:
            count = max(1, length * most // rows.size)
            rows = rows.take(np.linspace(length - 1, 0, count).astype(int), axis)
    return NamedOutput(name, array.dtype.name, array.shape, rows)
