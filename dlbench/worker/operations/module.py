"""A user's model: its reference, its export and conversion, and one contestant's run of it.

Frameworks are imported late, since each worker has only its own.
"""

import contextlib
import gc
import importlib
import statistics
import tempfile
from typing import Any, ContextManager, Dict, List, NamedTuple, Optional, Type

from dlbench.checking.reference import ExpectedOutput, NamedOutput
from dlbench.frameworks._onnx.outline import GraphOutline, read_outline
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.frameworks.backend import Backend
from dlbench.frameworks.runner import RunFacts, Runner
from dlbench.specs.module import ModuleJob, Traits
from dlbench.worker import process
from dlbench.worker.modules.outputs import ModelStudy, thin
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
from dlbench.worker.revision_imports import keep_from_working_tree
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code

_LONGEST_LEAD_IN_NS = 10**8
_REPEATED_DRAWS = 2  # One before the timing, and one after it.


def _runner_of(framework: str, phase: str) -> Any:
    folder = f"dlbench.frameworks.{framework}"
    if phase:
        return importlib.import_module(f"{folder}.generation").RUNNERS[phase]
    return importlib.import_module(f"{folder}.runner").RUNNER


def _on_cpu(job: ModuleJob, for_gpu: bool) -> ContextManager[Any]:
    """A file that is run on a GPU may name that device itself."""
    if not (for_gpu and job.form == "file"):
        return contextlib.ExitStack()
    from dlbench.worker.modules.staying import StayOnCpu

    return StayOnCpu()


def _keep_temporary_files_in(folder: str) -> None:
    """Libraries write whole models there, which a killed worker would leave behind."""
    tempfile.tempdir = folder


class ComputeReference(NamedTuple):
    """Computes the reference, and saves the draws to check and calibrate with in `folder`."""

    job: ModuleJob
    folder: str
    calibrates: bool
    for_gpu: bool

    def answer(self, worker: Worker) -> ModelStudy:
        job, backend = self.job, worker.context.backend
        process.stop_keeping_memory()
        if job.arrays:
            keep_from_working_tree(job.arrays)
        with running_users_code(job.path, backend), _on_cpu(job, self.for_gpu):
            if job.form == "onnx":
                from dlbench.worker.modules import onnx_reference

                _keep_temporary_files_in(self.folder)
                return onnx_reference.study_model(backend, job, self.folder, self.calibrates)
            from dlbench.worker.modules import opening, torch_reference

            source = opening.open_source(job, self.folder)
            return torch_reference.study_model(backend, source, self.folder, self.calibrates)


class ComputeSlack(NamedTuple):
    """Finds how far rounding can move each value of a PyTorch model's reference."""

    job: ModuleJob
    folder: str
    draws: int
    traits: Traits
    for_gpu: bool

    def answer(self, worker: Worker) -> List[List[ExpectedOutput]]:
        job, backend = self.job, worker.context.backend
        with running_users_code(job.path, backend), _on_cpu(job, self.for_gpu):
            from dlbench.worker.modules import opening, torch_reference

            source = opening.open_source(job, self.folder)
            return torch_reference.with_slack(backend, source, self.folder, self.draws, self.traits)


class Export(NamedTuple):
    """Exports the model, once its reference has been computed."""

    job: ModuleJob
    folder: str
    path: str
    opset: Optional[int]
    for_gpu: bool

    def answer(self, worker: Worker) -> None:
        job, backend = self.job, worker.context.backend
        with running_users_code(job.path, backend), _on_cpu(job, self.for_gpu):
            from dlbench.worker.modules import exporting, opening

            source = opening.open_source(job, self.folder)
            _keep_temporary_files_in(self.folder)
            exporting.export(source, load_draw(self.folder, 0), self.path, self.opset)


class Converted(NamedTuple):
    path: str
    on_cpu: List[str]  # If it was tried on a GPU: the types of operator that were left to the CPU.
    outline: Optional[GraphOutline]  # If it is an ONNX file.


class Convert(NamedTuple):
    path: str
    dtype: str
    folder: str  # Of the case.
    calibration: List[int]  # The numbers of its draws.
    target: str  # An empty folder.
    tries: bool  # It also makes one call, so that it fails here if the runtime cannot run the file.
    phase: str

    def answer(self, worker: Worker) -> Converted:
        framework, backend, _ = worker.context
        draws = [load_draw(self.folder, number) for number in self.calibration]
        _keep_temporary_files_in(self.target)
        with running_users_code(self.path, backend):
            runner: Type[OnnxRunner] = _runner_of(framework, self.phase)
            converted = runner.convert(backend, self.path, self.dtype, self.target, draws)
            outline = None if converted.endswith(".xml") else read_outline(converted)
            if not self.tries:
                return Converted(converted, [], outline)
            tried = runner(backend, converted, self.dtype, draws[0], outline)
            tried.run()
            return Converted(converted, list(tried.facts().on_cpu), outline)


class LoadModule(NamedTuple):
    job: ModuleJob
    folder: str
    converted: Optional[Converted]  # The file for a runtime; None for PyTorch.
    dtype: str
    execution: str
    traits: Traits
    profiled: bool

    def load(self, context: Context) -> "ModuleOperation":
        return ModuleOperation(context, self)


class ModuleCalled(NamedTuple):
    elapsed_ns: int  # The first time, with the loading of the model.
    peak_resident_bytes: Optional[int]
    facts: RunFacts
    outputs: List[List[NamedOutput]]  # For each draw.


class VerifyModule(NamedTuple):
    draws: List[int]
    kept: int

    def answer(self, operation: "ModuleOperation") -> ModuleCalled:
        return operation.verify(self)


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
    inputs, phase = load_draw(case.folder, 0), case.job.phase
    if case.converted is not None:
        _keep_temporary_files_in(case.folder)
        runtime: Type[OnnxRunner] = _runner_of(framework, phase)
        return runtime(backend, case.converted.path, case.dtype, inputs, case.converted.outline)
    from dlbench.frameworks.torch.runner import RunSettings
    from dlbench.worker.modules import opening, torch_reference

    source = opening.open_source(case.job, case.folder)
    settings = RunSettings(case.dtype, case.execution, case.traits, case.profiled)
    kind = _runner_of(framework, phase) if phase else None
    return torch_reference.make_runner(backend, source, settings, inputs, kind=kind)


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

    def timed_call(self) -> Action:
        return self.runner.run

    def timed(self) -> Timed:
        return Timed(self.runner.run, self.backend.wait, self.runner.setup)

    def sample(self, request: Sample) -> Sampled:
        with running_users_code(self.path, self.backend):
            # A turn's first call finds another row's data in the caches, and would make the tails.
            if self._call_ns < _LONGEST_LEAD_IN_NS:
                super().sample(Sample(1, 1))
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

    def verify(self, request: VerifyModule) -> ModuleCalled:
        outputs, elapsed_ns, runner = [], 0, self.runner
        with running_users_code(self.path, self.backend):
            for number in request.draws:
                inputs = load_draw(self._folder, number)
                runner.refill(inputs)
                with runner.checking():
                    result, elapsed_ns = self.call_once()
                    if self._keeps_state and number < _REPEATED_DRAWS:
                        result = self._call_again()
                    arrays = runner.outputs(result)
                outputs.append(
                    [thin(without_padding(array, inputs), request.kept) for array in arrays]
                )
                del result, arrays
        elapsed_ns, self._loading_ns = elapsed_ns + self._loading_ns, 0
        gc.collect()
        process.return_freed_memory()  # What loading and checking took is not the timed calls'.
        self._call_ns = 0  # The next call takes the page faults, so it must be a lead-in.
        return ModuleCalled(elapsed_ns, self.peak_resident_bytes, runner.facts(), outputs)
