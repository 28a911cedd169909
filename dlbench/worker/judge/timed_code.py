"""What a row of `judge` times: above all, a file's code."""

import abc
import os
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash
from dlbench.specs.judge import Problem, Slot, SourceFile, Template
from dlbench.worker.judge import models
from dlbench.worker.judge.calls import allow_float64_in_jax, binder, in_mode
from dlbench.worker.judge.tensors import copy_of, tensors_over
from dlbench.worker.operation import Context
from dlbench.worker.seeds import seed_all
from dlbench.worker.user_file import run_file


class TimedCode(abc.ABC):
    route = ""
    execution = "eager"
    weights_differed = False  # Its constructor's from the reference's.
    inputs: List[Any]  # The tensors that a file's code was last bound to.

    @abc.abstractmethod
    def bind(self, template: Template) -> Callable[[], Any]:
        """The call, on what the buffers now hold."""

    @abc.abstractmethod
    def outputs(self, result: Any) -> List[Tuple[str, Any]]: ...

    def write_back(self) -> None:  # noqa: B027
        """Puts into the buffers what the last call left in its inputs on a GPU."""


class CodeSpec(NamedTuple):
    """A candidate or, without one, the problem's own reference."""

    problem: Optional[Problem]  # None for a built-in kernel.
    candidate: Optional[SourceFile]
    entry: str  # The name in the file to call, or to build.
    backward: bool
    execution: Optional[str]
    overwrites_weights: bool = True


class FileCode(TimedCode):
    def __init__(
        self, context: Context, code: CodeSpec, slots: List[Slot], buffers: List[np.ndarray]
    ) -> None:
        self._slots, self._buffers, self._backward = slots, buffers, code.backward
        self._device, problem = context.backend.setup.device, code.problem
        reference = models.run_reference(problem) if problem else None
        file = reference.module if reference else None
        allow_float64_in_jax(any(slot.dtype == "float64" for slot in slots))
        if code.candidate:
            seed_all(problem.seed if problem else 0)
            assignments = dict(problem.assignments if problem else ())
            file = run_file(code.candidate.path, assignments, code.candidate.text)
        if not hasattr(file, code.entry):
            raise Crash(f"{os.path.basename(str(file and file.__file__))}: it has no {code.entry}")
        function = getattr(file, code.entry)
        weights: Optional[Sequence[Any]] = ()
        if problem and reference and reference.has_model:
            function = reference.build(function).to(self._device)
            given = models.give_weights(function, problem.weights_path, code.overwrites_weights)
            self.weights_differed, weights = given
        if code.backward and weights is None:
            raise Crash("its weights do not match the reference's, so their gradients cannot")
        function = in_mode(function, context.framework, code.execution)
        self.execution = code.execution or "eager"
        self._bind = binder(function, slots, weights or (), code.backward)

    def bind(self, template: Template) -> Callable[[], Any]:
        self.inputs = tensors_over(self._buffers, self._slots, self._device)
        return self._bind(template, self.inputs)

    def outputs(self, result: Any) -> List[Tuple[str, Any]]:
        result, gradients = result if self._backward else (result, ())
        return [*leaves_of(result, False), *(("a gradient", gradient) for gradient in gradients)]

    def write_back(self) -> None:
        for buffer, tensor in zip(self._buffers, self.inputs):
            buffer[...] = copy_of(tensor)[0]
