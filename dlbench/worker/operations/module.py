"""One contestant's run of a user's model.

Frameworks are imported late, since each worker has only its own.
"""

import gc
import itertools
import statistics
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, Type

import numpy as np

from dlbench.checking.quality import QualityMeasure
from dlbench.checking.reference import NamedOutput
from dlbench.checking.updates import CHECKED_STEPS, Update
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import RunFacts, Runner, RunSettings
from dlbench.specs.module import ModuleJob, Traits
from dlbench.worker import process
from dlbench.worker.modules.opening import open_source
from dlbench.worker.modules.outputs import thin
from dlbench.worker.modules.samples import load_draw
from dlbench.worker.modules.texts import without_padding
from dlbench.worker.operation import (
    Action,
    Context,
    DeviceSampled,
    Operation,
    Sample,
    Sampled,
    SampleDevice,
    Timed,
)
from dlbench.worker.operations.module_preparing import Converted, keep_temporary_files_in, runner_of
from dlbench.worker.user_file import running_users_code

_LONGEST_LEAD_IN_NS = 10**8
_REPEATED_DRAWS = 2  # One before the timing, and one after it.


class LoadModule(NamedTuple):
    job: ModuleJob
    folder: str
    converted: Optional[Converted]  # The file for a runtime; None for its own framework.
    dtype: str
    execution: str
    traits: Traits
    profiled: bool
    mix: int = 0

    def load(self, context: Context) -> "ModuleOperation":
        return ModuleOperation(context, self)


class ModuleCalled(NamedTuple):
    elapsed_ns: int  # The first time, with the loading of the model.
    peak_resident_bytes: Optional[int]
    facts: RunFacts
    outputs: List[List[NamedOutput]]  # For each draw.
    updates: List[Update]  # In training, for those of the first draws.


class VerifyModule(NamedTuple):
    draws: List[int]
    kept: int

    def answer(self, operation: "ModuleOperation") -> ModuleCalled:
        return operation.verify(self)


class AnswerForQuality(NamedTuple):
    measure: QualityMeasure
    draws: List[int]

    def answer(self, operation: "ModuleOperation") -> List[List[np.ndarray]]:
        return [self.measure.answers(*operation.outputs_for(number)[:2]) for number in self.draws]


class Profile(NamedTuple):
    def answer(self, operation: "ModuleOperation") -> None:
        with running_users_code(operation.path, operation.backend):
            operation.runner.profile()


class ReadProfiles(NamedTuple):
    def answer(self, operation: "ModuleOperation") -> Dict[str, float]:
        """Gives each operator's median nanoseconds in one call."""
        calls = operation.runner.operators()
        names = sorted({name for call in calls for name in call})
        return {name: statistics.median(call.get(name, 0.0) for call in calls) for name in names}


def _load_runner(framework: str, backend: Backend, case: LoadModule) -> Runner:
    inputs = load_draw(case.folder, 0)
    if case.converted is not None:
        keep_temporary_files_in(case.folder)
        runtime: Type[OnnxRunner] = runner_of(framework, case.job.generation)
        path, outline = case.converted.path, case.converted.outline
        return runtime(backend, path, case.dtype, inputs, outline, case.traits.varying)
    settings = RunSettings(case.dtype, case.execution, case.traits, case.profiled)
    return open_source(case.job, case.folder).contestant(backend, settings, inputs)


class ModuleOperation(Operation):
    collects_garbage = True

    def __init__(self, context: Context, case: LoadModule) -> None:
        super().__init__(context)
        self.path, self._folder = case.job.path, case.folder
        self._keeps_state = bool(case.job.phase)
        start_ns = self.loop.now_ns()
        with running_users_code(self.path, self.backend):
            self.runner = _load_runner(context.framework, self.backend, case)
        self._loading_ns, self._call_ns = self.loop.now_ns() - start_ns, 0
        self._mix: List[Action] = []
        for number in range(case.mix):
            self.runner.refill(load_draw(case.folder, number))
            self._mix.append(self.runner.run)

    def timed_call(self) -> Action:
        return self.runner.run

    def timed(self) -> Timed:
        """In a mix, each call takes the next batch."""
        calls = itertools.cycle(self._mix)
        run = (lambda: next(calls)()) if self._mix else self.runner.run
        return Timed(run, self.backend.wait, self.runner.setup)

    def sample(self, request: Sample) -> Sampled:
        """Of a mix, it times single calls, from its first batch on."""
        with running_users_code(self.path, self.backend):
            # A turn's first call finds another row's data in the caches, and would make the tails.
            if self._call_ns < _LONGEST_LEAD_IN_NS:
                super().sample(Sample(1, 1 if self._call_ns else max(1, len(self._mix))))
            sampled = super().sample(request)
        self._call_ns = min(sampled.wall_ns) // request.calls
        return sampled

    def sample_device(self, request: SampleDevice) -> DeviceSampled:
        with running_users_code(self.path, self.backend):
            return super().sample_device(request)

    def _call_again(self) -> Any:
        """Repeats the call as a timed one would, which shows a cache that was not put back."""
        if self.runner.setup:
            self.runner.setup()
        return self.call_once()[0]

    def outputs_for(self, number: int) -> Tuple[List[np.ndarray], Arrays, int]:
        """Calls it on a draw, and gives its outputs, its inputs and its time."""
        inputs, runner = load_draw(self._folder, number), self.runner
        with running_users_code(self.path, self.backend):
            runner.refill(inputs)
            with runner.checking():
                result, elapsed_ns = self.call_once()
                if self._keeps_state and number < _REPEATED_DRAWS:
                    result = self._call_again()
                return runner.outputs(result), inputs, elapsed_ns

    def verify(self, request: VerifyModule) -> ModuleCalled:
        outputs, updates, elapsed_ns, runner = [], [], 0, self.runner
        for number in request.draws:
            arrays, inputs, elapsed_ns = self.outputs_for(number)
            outputs.append([thin(without_padding(own, inputs), request.kept) for own in arrays])
            updates += [runner.update] if runner.update and number < CHECKED_STEPS else []
            del arrays
        elapsed_ns, self._loading_ns = elapsed_ns + self._loading_ns, 0
        gc.collect()
        process.return_freed_memory()  # What loading and checking took is not the timed calls'.
        self._call_ns = 0  # The next call takes the page faults, so it must be a lead-in.
        return ModuleCalled(elapsed_ns, self.peak_resident_bytes, runner.facts(), outputs, updates)
