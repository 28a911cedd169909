"""Where a case's inputs and right answers come from, in a worker that no candidate shares."""

import abc
from typing import Any, Dict, FrozenSet, List, NamedTuple, Optional, Sequence, Tuple

from dlbench.checking.closeness import Judgement
from dlbench.specs.judge import Slot, Template, storage
from dlbench.specs.tensors import volume
from dlbench.worker.judge.input_memory import InputMemory


class Study(NamedTuple):
    slots: List[Slot]
    output_bytes: int  # In a shared buffer.
    about: str  # The reference and its inputs, in a sentence.
    variations: Sequence[str]
    cautions: Sequence[str] = ()
    doubt: str = ""  # Why a candidate that passes may still be wrong, so that it is unverified.
    domain_advice: str = ""  # What to do about a candidate that is right not to take varied inputs.
    call_s: float = 0.0  # Roughly, of the reference.
    weights: int = 0
    is_random: bool = False
    states: int = 1  # A draw starts from the state that its seed, modulo this, names.


class InputDraw(NamedTuple):
    template: Template
    memory: InputMemory
    is_accepted: bool = True  # By the file's `accepts`.
    variation: str = ""


class Form(NamedTuple):
    """The shape and type of one of the reference's outputs, or of an input that it changes."""

    name: str
    shape: Tuple[int, ...]
    dtype: str
    may_be_view: bool = False  # Of an input, or a broadcast.
    changed_slot: Optional[int] = None
    same_slot: Optional[int] = None  # The input that this output is, as that of `x.relu_()` is.

    @property
    def size_bytes(self) -> int:
        return volume(self.shape) * storage(self.dtype).itemsize


class ExpectedOutputs(abc.ABC):
    """The right answer for one call."""

    forms: List[Form]  # Of the outputs, and of each input that the call changes.
    # The slots that the reference changes and then returns, which a candidate may leave alone.
    optional_slots: FrozenSet[int] = frozenset()
    free_slots: FrozenSet[int] = frozenset()  # A candidate may use these for its output.

    def random_outputs(self) -> Dict[int, Any]:
        """Gives the values of the returned outputs that are random, by their places."""
        return {}

    def forms_for(self, outputs: int) -> List[Form]:
        """Gives the forms that are expected of a call that returned so many tensors."""
        return self.forms

    @abc.abstractmethod
    def judge(self, values: Sequence[Any]) -> Judgement:
        """Judges one array for each form, of that form's shape. None is not compared."""


class Oracle(abc.ABC):
    study: Study

    @abc.abstractmethod
    def draw(self, seed: int, variation: str) -> InputDraw: ...

    @abc.abstractmethod
    def expect(self, draw: InputDraw, with_error: bool = False) -> Optional[ExpectedOutputs]:
        """Gives the right answer, or None for a variation outside the reference's domain.

        Unless `with_error`, a result that passes may be given an error of zero.
        """
