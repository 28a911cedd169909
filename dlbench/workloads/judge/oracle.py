"""Where a case's inputs and right answers come from, as the rest of `judge` sees it."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlbench.checking.closeness import Judgement
from dlbench.engine.workers.key import WorkerKey
from dlbench.specs.judge import Slot, Template
from dlbench.specs.variations import VARIATIONS
from dlbench.worker.judge.reference_runner import Form

_LONGEST_RING, _RING_BYTES = 64, 1 << 26


@dataclass(frozen=True)
class CallInputs:
    template: Template
    arrays: list[np.ndarray]  # As they are stored, one for each slot.
    variation: str
    place: int  # Among those that were drawn with it.


class ExpectedOutputs(abc.ABC):
    """The right answer for one call."""

    forms: list[Form]  # Of the outputs, and of each input that the call changes.
    # The slots that the reference changes and then returns, which a candidate may leave alone.
    optional_slots: frozenset[int] = frozenset()
    free_slots: frozenset[int] = frozenset()  # A candidate may use these for its output.

    def random_outputs(self) -> dict[int, np.ndarray]:
        """Gives the values of the returned outputs that are random, by their places."""
        return {}

    def forms_for(self, outputs: int) -> list[Form]:
        """Gives the forms that are expected of a call that returned so many tensors."""
        return self.forms

    @abc.abstractmethod
    def judge(self, values: Sequence[np.ndarray | None]) -> Judgement:
        """Judges one array for each form, of that form's shape. None is not compared."""


class Oracle(abc.ABC):
    """Draws a case's inputs, and gives their right answers. Its methods raise Failure."""

    slots: list[Slot]
    about: str  # The reference and its inputs, in a sentence.
    doubt = ""  # Why a candidate that passes may still be wrong, so that it is unverified.
    cautions: Sequence[str] = ()
    output_bytes = 0
    call_s = 0.0  # Roughly, of the reference.
    is_random = False
    states = 1  # A draw starts from the state that its seed, modulo this, names.
    variations: Sequence[str] = tuple(VARIATIONS)
    domain_advice = ""  # What to do about a candidate that is right not to take varied inputs.
    keys: Sequence[WorkerKey] = ()

    @property
    def alive(self) -> bool:
        return True

    @property
    def call_bytes(self) -> int:
        """The size of one call's inputs and outputs."""
        return self.output_bytes + sum(slot.region.bounds[1] for slot in self.slots)

    @property
    def ring_length(self) -> int:
        """The most calls that a worker makes in one waking."""
        return max(1, min(_LONGEST_RING, _RING_BYTES // max(1, self.call_bytes)))

    def connect(self, timeout_s: float) -> list[int]:
        """Connects before each replicate, and gives the ids of its processes."""
        return []

    @abc.abstractmethod
    def draw(self, seeds: list[int], variations: list[str], timeout_s: float) -> list[CallInputs]:
        """Draws one set of inputs for each seed. Only the last that were drawn can be answered."""

    @abc.abstractmethod
    def expect(self, inputs: CallInputs, timeout_s: float) -> ExpectedOutputs | None:
        """Gives the right answer, or None for a variation outside the reference's domain."""
