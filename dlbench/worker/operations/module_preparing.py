"""What is made once for a case of a user's model: its reference, its export and its conversions.

Frameworks are imported late, since each worker has only its own.
"""

import contextlib
import importlib
import tempfile
from typing import Any, ContextManager, List, NamedTuple, Optional, Type

import numpy as np

from dlbench.checking.reference import ExpectedOutput
from dlbench.frameworks._onnx.outline import GraphOutline, read_outline
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.specs.module import Generation, ModuleJob, Traits, Varying
from dlbench.worker import process
from dlbench.worker.modules import study
from dlbench.worker.modules.loader import Room
from dlbench.worker.modules.opening import open_source
from dlbench.worker.modules.outputs import ModelStudy
from dlbench.worker.modules.quality_study import Wanted
from dlbench.worker.modules.samples import load_draw
from dlbench.worker.revision_imports import keep_from_working_tree
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code


def runner_of(framework: str, generation: Generation) -> Any:
    folder, (phase, has_encoder) = f"dlbench.frameworks.{framework}", generation
    if phase:
        name = "encoder_decoder" if has_encoder else "generation"
        return importlib.import_module(f"{folder}.{name}").RUNNERS[phase]
    return importlib.import_module(f"{folder}.runner").RUNNER


def _on_cpu(job: ModuleJob, for_gpu: bool) -> ContextManager[Any]:
    """A file that is run on a GPU may name that device itself."""
    if not (for_gpu and job.form == "file"):
        return contextlib.ExitStack()
    from dlbench.worker.modules.staying import StayOnCpu

    return StayOnCpu()


def keep_temporary_files_in(folder: str) -> None:
    """Libraries write whole models there, which a killed worker would leave behind."""
    tempfile.tempdir = folder


class ComputeReference(NamedTuple):
    """Computes the reference, and saves the draws to check and calibrate with in `folder`."""

    job: ModuleJob
    folder: str
    wanted: Wanted
    room: Room

    def answer(self, worker: Worker) -> ModelStudy:
        job, backend = self.job, worker.context.backend
        process.stop_keeping_memory()
        for path in filter(None, [job.arrays, *job.files]):
            keep_from_working_tree(path)
        with running_users_code(job.path, backend):
            if job.form == "onnx":
                from dlbench.worker.modules import onnx_reference

                keep_temporary_files_in(self.folder)
                return onnx_reference.study_model(backend, job, self.folder, self.wanted)
            source = open_source(job, self.folder)
            return study.study_model(backend, source, self.folder, self.wanted, self.room)


class ComputeSlack(NamedTuple):
    """Finds how far rounding can move each value of a model's reference."""

    job: ModuleJob
    folder: str
    draws: int
    traits: Traits

    def answer(self, worker: Worker) -> List[List[ExpectedOutput]]:
        job, backend = self.job, worker.context.backend
        with running_users_code(job.path, backend):
            source = open_source(job, self.folder)
            return study.with_slack(backend, source, self.folder, self.draws, self.traits)


class ComputeQuality(NamedTuple):
    """Runs a module file's own `quality` on a row's outputs."""

    job: ModuleJob
    folder: str
    draws: List[int]
    traits: Traits
    outputs: List[List[np.ndarray]]

    def answer(self, worker: Worker) -> float:
        job, backend = self.job, worker.context.backend
        with running_users_code(job.path, backend):
            source = open_source(job, self.folder)
            return study.with_own_quality(backend, source, *self[1:5])


class Export(NamedTuple):
    """Exports the model, once its reference has been computed."""

    job: ModuleJob
    folder: str
    path: str
    opset: Optional[int]
    for_gpu: bool
    names: List[str]  # Of its outputs.
    varying: Varying
    is_free: bool  # Its batch size and its length are to be free, where they can be.

    def answer(self, worker: Worker) -> None:
        job, backend = self.job, worker.context.backend
        with running_users_code(job.path, backend), _on_cpu(job, self.for_gpu):
            from dlbench.worker.modules import exporting

            source = open_source(job, self.folder)
            keep_temporary_files_in(self.folder)
            inputs, sizes = load_draw(self.folder, 0), (self.varying, self.is_free)
            exporting.export(source, inputs, self.path, self.opset, self.names, *sizes)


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
    generation: Generation
    varying: Varying
    is_free: bool

    def answer(self, worker: Worker) -> Converted:
        framework, backend, _ = worker.context
        draws = [load_draw(self.folder, number) for number in self.calibration]
        keep_temporary_files_in(self.target)
        with running_users_code(self.path, backend):
            runner: Type[OnnxRunner] = runner_of(framework, self.generation)
            converted = runner.convert(
                backend, self.path, self.dtype, self.target, draws, self.is_free
            )
            outline = None if converted.endswith(".xml") else read_outline(converted)
            if not self.tries:
                return Converted(converted, [], outline)
            tried = runner(backend, converted, self.dtype, draws[0], outline, self.varying)
            tried.run()
            return Converted(converted, list(tried.facts().on_cpu), outline)
