"""Makes what a group's rows need before it is measured: a reference, an export, conversions.

Each is made once for a case, in a worker that ends before any timing begins.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant, Wanted
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import Process
from dlbench.errors import InputError
from dlbench.specs.module import ModuleJob
from dlbench.specs.settings import QUANTISED, WorkerSetup
from dlbench.system import interpreters
from dlbench.system.limits import default_threads
from dlbench.worker.modules.outputs import ModelStudy
from dlbench.worker.operations.module import ComputeReference, Convert, Converted, Export
from dlbench.worker.revision_imports import Imported
from dlbench.worker.server import ListImports
from dlbench.workloads.module.sources import ModelSource
from dlbench.workloads.python_files import read_python

RUNTIMES = ("onnxruntime", "openvino")  # They take an ONNX file.
_NOT_PLAIN = "dlbench exports a cache only where every layer attends to the whole context"


@dataclasses.dataclass(frozen=True)
class ModelRun:
    """What all of a command's cases share."""

    source: ModelSource
    contestants: tuple[Contestant, ...]
    calibrates: bool  # Some row is in int8.
    for_gpu: bool


@dataclasses.dataclass(frozen=True)
class Prepared:
    """What a row needs that is made once for its case."""

    folder: str
    reference: ModelStudy
    imported: Imported | None  # By the worker that made a revision's reference.
    converted: Converted | None = None  # A runtime's file.
    export_s: float | None = None

    @property
    def on_cpu(self) -> set[str]:
        return set(self.converted.on_cpu if self.converted else ())


def imports_for(job: ModuleJob, contestant: Contestant) -> tuple[str, ...]:
    is_hub = job.form == "hub" and contestant.framework == "torch"
    return ("dlbench.worker.modules.hub",) if is_hub else ()


def _opsets(reference: ModelStudy) -> list[int | None]:
    """Opset 23 has attention as one operator, which is faster, but older runtimes lack it."""
    if reference.traffic:
        return [23]
    return [23, None] if reference.attends else [None]


@functools.cache
def _lacks_transformers(who: Contestant) -> bool:
    return not interpreters.inspect(who.python, "transformers", variables=dict(who.variables))[1]


def _require_packages(job: ModuleJob, who: Contestant) -> None:
    if imports_for(job, who) and _lacks_transformers(who):
        advice = f"run `{who.python} -m pip install transformers`"
        raise Failure("unavailable", f"transformers is not installed; {advice}")


def require_variables(file: Path, names: Sequence[str]) -> None:
    """A revision that lacks one would run at another size than its rivals."""
    try:
        variables = read_python(file).variables
    except InputError as error:
        raise Failure("crash", str(error).removeprefix(f"{file.parent}/")) from None
    if lacking := [name for name in names if name not in variables and name != "batch_size"]:
        raise Failure("unsupported", f"this revision's {file.name} has no variable {lacking[0]}")


def _reference_contestant(framework: str, named: Sequence[Contestant]) -> Contestant:
    """The usual interpreter, unless only others are named: the model may need their packages."""
    candidates = [who for who in named if who.framework == framework and not who.missing]
    if candidates and all(who.where for who in candidates):
        return candidates[0]
    if candidates:
        return next(who for who in candidates if not who.where)
    [usual] = contestants.resolve([Wanted(framework, framework, None)], lenient=True)
    if usual.missing:
        raise Failure("unavailable", f"the reference needs {framework}: {usual.missing}")
    return usual


class Preparer:
    """Prepares one row. What other rows can use too goes into the caches of its job."""

    def __init__(
        self, run: ModelRun, job: ModuleJob, who: Contestant, preparation: Preparation
    ) -> None:
        self._run, self._job, self._who, self._preparation = run, job, who, preparation
        self._timeout_s = preparation.timeout_s
        self._case = preparation.cache((job, who.revision, run))
        self._any_size = preparation.cache((job.of_any_size(), who.revision, run))

    def prepare(self, dtype: str, setup: WorkerSetup) -> Prepared:
        _require_packages(self._job, self._who)
        studied = self._case.once("reference", self._study)
        if self._who.framework not in RUNTIMES:
            return studied
        if (traffic := studied.reference.traffic) and not traffic.sees_all:
            raise Failure("unsupported", _NOT_PLAIN)
        converted = functools.partial(self._converted, studied, dtype, setup)
        *preferred, last = _opsets(studied.reference)
        for opset in preferred:
            try:
                first = converted(opset)
            except Failure as failure:
                if failure.status == "unavailable":  # Another export would not mend that.
                    raise
                continue
            if first.on_cpu:  # The CUDA provider gets an opset's operators later than the CPU's.
                with contextlib.suppress(Failure):
                    usual = converted(last)
                    return first if first.on_cpu <= usual.on_cpu else usual
            return first
        return converted(last)

    def _converted(
        self, studied: Prepared, dtype: str, setup: WorkerSetup, opset: int | None
    ) -> Prepared:
        job, who, reference = self._job, self._who, studied.reference

        def export() -> tuple[str, float]:
            if job.form == "onnx":
                return job.path, 0.0
            with self._worker(self._maker("torch"), "the export") as process:
                return self._export(process, opset)

        def convert() -> tuple[Converted, float]:
            draws = list(reference.calibration) if dtype == QUANTISED and not job.phase else [0]
            tries = not job.phase and (bool(opset) or (reference.attends and setup.gpu is not None))
            target = self._preparation.pool.scratch.new_folder(self._any_size.folder)
            request = Convert(path, dtype, studied.folder, draws, target, tries, job.phase)
            with self._worker(who, f"{who.label}'s file", setup) as process:
                began = awake_s()
                return process.ask(request, self._timeout_s), awake_s() - began

        path, export_s = self._any_size.once(("export", opset), export)
        name = who.framework, who.python, setup.device, dtype, opset
        converted, convert_s = self._any_size.once(name, convert)
        return dataclasses.replace(studied, converted=converted, export_s=export_s + convert_s)

    def _export(self, process: Process, opset: int | None) -> tuple[str, float]:
        path, began = os.path.join(self._any_size.folder, f"model{opset or ''}.onnx"), awake_s()
        request = Export(self._job, self._case.folder, path, opset, self._run.for_gpu)
        process.ask(request, self._timeout_s)
        return path, awake_s() - began

    def _maker(self, framework: str) -> Contestant:
        usual = _reference_contestant(framework, self._run.contestants)
        return dataclasses.replace(usual, revision=self._who.revision)

    def _study(self) -> Prepared:
        """Computes the reference. The export follows in that worker, which has the imports."""
        job, run, folder = self._job, self._run, self._case.folder
        who = self._maker(RUNTIMES[0] if job.form == "onnx" else "torch")
        _require_packages(job, who)
        try:
            run.source.fetch()
        except InputError as error:
            raise Failure("unavailable", str(error)) from None
        exports = job.form != "onnx" and not job.training
        exports &= any(row.framework in RUNTIMES and not row.missing for row in run.contestants)
        with self._worker(who, "the reference or the export") as process:
            request = ComputeReference(job, folder, run.calibrates and not job.phase, run.for_gpu)
            reference = process.ask(request, self._timeout_s)
            imported = process.ask(ListImports(), self._timeout_s) if who.revision else None
            if exports:
                opset = _opsets(reference)[0]
                with contextlib.suppress(Failure):  # It is kept for the rows that need the file.
                    self._any_size.once(("export", opset), lambda: self._export(process, opset))
        return Prepared(folder, reference, imported)

    @contextlib.contextmanager
    def _worker(
        self, who: Contestant, making: str, like: WorkerSetup | None = None
    ) -> Iterator[Process]:
        """Starts a worker on the CPU, or on the device of the rows that it is `like`."""
        setup = WorkerSetup(threads=default_threads(), keeps_memory=False)
        if like:
            setup = setup._replace(device=like.device, tf32=like.tf32)
        key = WorkerKey(who, setup, 0, owner=making, imports=imports_for(self._job, who))
        with self._preparation.observer.preparing(making):
            self._preparation.pool.ensure_started([key], [], 0)
            process = self._preparation.pool.worker(key).process
            try:
                yield process
            finally:
                process.kill()
