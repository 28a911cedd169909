"""What a row of `judge` times: above all, a file's code."""

import abc
import contextlib
import os
from types import ModuleType
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash
from dlbench.specs.judge import Problem, Slot, SourceFile, Template, decode, encode
from dlbench.worker.judge.calls import allow_float64_in_jax, binder, in_mode
from dlbench.worker.judge.casting import cast_model, cast_variables
from dlbench.worker.judge.input_memory import InputMemory, store
from dlbench.worker.judge.reference_runner import run_reference
from dlbench.worker.judge.tensors import NotPlain, expose, library_of, stored_of, stored_on_host
from dlbench.worker.judge.variables import Variable, variables_of
from dlbench.worker.operation import Context
from dlbench.worker.reference_file import ReferenceFile
from dlbench.worker.seeds import seed_all
from dlbench.worker.user_file import run_file


class TimedCode(abc.ABC):
    route = ""
    execution = "eager"
    binds_ahead = False  # A bound call reads the buffers only as it runs.
    has_state = False
    may_pack = False  # Its constructor gave it other weights than those that it has now.
    unmatched: Sequence[str] = ()  # The reference's new weights and state that it seems to lack.
    inputs: List[Any]  # The tensors that a file's code was last bound to.

    @abc.abstractmethod
    def bind(self, template: Template) -> Callable[[], Any]:
        """The call, on what the buffers now hold."""

    @abc.abstractmethod
    def outputs(self, result: Any) -> List[Tuple[str, Any]]: ...

    def load_state(self) -> None:  # noqa: B027
        """Sets its state to what the buffers hold."""

    def save_state(self) -> None:  # noqa: B027
        """Puts into the buffers the state that the last call left."""

    def write_back(self) -> None:  # noqa: B027
        """Puts into the buffers what the last call left in its inputs, if those were copies."""


class CodeSpec(NamedTuple):
    """A candidate or, without one, the problem's own reference."""

    problem: Optional[Problem]  # None for a built-in kernel.
    candidate: Optional[SourceFile]
    entry: str  # The name in the file to call, or to build.
    backward: bool
    execution: Optional[str]
    overwrites_weights: bool = True


def run_candidate(
    candidate: SourceFile, problem: Optional[Problem], reference: Optional[ModuleType]
) -> ModuleType:
    seed_all(problem.seed if problem else 0)
    assignments = dict(problem.assignments if problem else ())
    file = run_file(candidate.path, assignments, candidate.text, after=reference)
    cast_variables(file, problem.dtype if problem else "")
    return file


def _lies_in(tensor: Any, array: Any) -> bool:
    """JAX may take an array's memory as it is, or copy it."""
    is_jax = library_of(tensor) == "jax"
    address = tensor.unsafe_buffer_pointer() if is_jax else expose(tensor)[0].address
    return bool(address == expose(array)[0].address)


class FileCode(TimedCode):
    def __init__(
        self, context: Context, code: CodeSpec, slots: List[Slot], memory: InputMemory
    ) -> None:
        self._slots, self._memory, self._backward = slots, memory, code.backward
        self._device, problem = context.backend.setup.device, code.problem
        reference = run_reference(problem) if problem else None
        file = reference.module if reference else None
        allow_float64_in_jax(any(slot.dtype == "float64" for slot in slots))
        if code.candidate:
            file = run_candidate(code.candidate, problem, file)
        if not hasattr(file, code.entry):
            raise Crash(f"{os.path.basename(str(file and file.__file__))}: it has no {code.entry}")
        function, model, learned = getattr(file, code.entry), None, []
        self._matches: Dict[str, Variable] = {}
        if problem and reference and reference.has_model:
            function = model = self._build(reference, function, problem, code.overwrites_weights)
            if code.backward and not set(self._learned) <= set(self._matches):
                raise Crash("its weights do not match the reference's, so their gradients cannot")
            learned = [self._matches[name].value for name in self._learned if code.backward]
        variables = {**variables_of(file, model), **self._matches}
        names = {place: slot.name for place, slot in enumerate(slots) if slot.is_state}
        self._state = {place: variables[name] for place, name in names.items() if name in variables}
        lacking = [name for place, name in names.items() if not self._holds(place)]
        self.unmatched = list(dict.fromkeys([*self.unmatched, *lacking]))
        function = in_mode(function, context.framework, code.execution)
        self.execution = code.execution or "eager"
        self.inputs, self.has_state = memory.tensors(self._device), bool(self._state)
        self._copied = [
            n for n, own in enumerate(self.inputs) if not _lies_in(own, memory.arrays[n])
        ]
        self.binds_ahead = not self._copied
        self._bind = binder(function, slots, learned, code.backward)

    def _holds(self, place: int) -> bool:
        """Whether it has a variable for that state, and in the reference's shape."""
        stored = self._state[place].read() if place in self._state else None
        return stored is not None and stored.shape == self._slots[place].shape

    def _build(self, reference: ReferenceFile, make: Any, problem: Problem, overwrite: bool) -> Any:
        from dlbench.worker.judge import weights

        saved = weights.SavedWeights.load(problem.weights_path)
        with weights.Construction(None if overwrite else saved).following():
            model = reference.build(make)
        model = cast_model(model, self._device, problem.dtype)
        self._matches, self.may_pack, self.unmatched = weights.give_weights(model, saved, overwrite)
        self._learned = saved.learned
        return model

    def bind(self, template: Template) -> Callable[[], Any]:
        self.inputs = self._memory.tensors(self._device)
        return self._bind(template, self.inputs)

    def outputs(self, result: Any) -> List[Tuple[str, Any]]:
        result, gradients = result if self._backward else (result, ())
        return [*leaves_of(result, False), *(("a gradient", gradient) for gradient in gradients)]

    def load_state(self) -> None:
        for place, variable in self._state.items():
            variable.assign(self.inputs[place])

    def save_state(self) -> None:
        for place, variable in self._state.items():
            slot, buffer, value = self._slots[place], self._memory.arrays[place], variable.value
            is_alike = type(value) is type(buffer) and value.shape == buffer.shape
            if is_alike and not getattr(value, "requires_grad", False):
                buffer[...] = value
                continue
            with contextlib.suppress(NotPlain, ValueError, RuntimeError):  # It is then not updated.
                stored = stored_of(value) if slot.library == "torch" else stored_on_host(value)
                store(buffer, encode(decode(*stored).reshape(slot.shape), slot.dtype), slot.dtype)

    def write_back(self) -> None:
        for place in self._copied:
            slot = self._slots[place]
            if slot.library == "torch" and not slot.is_state:
                store(self._memory.arrays[place], self.inputs[place].detach(), slot.dtype)
