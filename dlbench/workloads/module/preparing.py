"""Makes what a group's rows need before it is measured: a reference, an export, conversions.

Each is made once for a case, in a worker that never runs during a turn.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dlbench.checking.reference import ExpectedOutput
from dlbench.engine.contestants import Contestant
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import Process
from dlbench.errors import InputError
from dlbench.specs.module import ModuleJob
from dlbench.specs.settings import QUANTISED, WorkerSetup
from dlbench.system.limits import default_threads, free_memory_bytes
from dlbench.worker.modules.loader import Room
from dlbench.worker.modules.outputs import ModelStudy
from dlbench.worker.modules.quality_study import Wanted as WantedDraws
from dlbench.worker.operations.module_preparing import (
    ComputeQuality,
    ComputeReference,
    ComputeSlack,
    Convert,
    Converted,
    Export,
)
from dlbench.worker.revision_imports import Imported
from dlbench.worker.server import ListImports, ListSources
from dlbench.workloads.module.keeping import Sources, kept, may_keep
from dlbench.workloads.module.saving import Saver
from dlbench.workloads.module.sources.source import RUNTIMES, ModelSource
from dlbench.workloads.module.workers import find_maker, for_source, require_package
from dlbench.workloads.python_files import read_python

_NOT_PLAIN = "dlbench exports a cache only where every layer attends to the whole context"


@dataclasses.dataclass(frozen=True)
class ModelRun:
    """What all of a command's cases share."""

    source: ModelSource
    contestants: tuple[Contestant, ...]
    draws: WantedDraws
    saver: Saver | None = None


@dataclasses.dataclass(frozen=True)
class Prepared:
    """What a row needs that is made once for its case."""

    folder: str
    reference: ModelStudy
    imported: Imported | None  # By the worker that made a revision's reference.
    with_slack: Callable[[], list[list[ExpectedOutput]]]  # It may have to start a worker.
    own_quality: Callable[[list[int], list[list[np.ndarray]]], float]  # Of outputs, on draws.
    converted: Converted | None = None  # A runtime's file.
    export_s: float | None = None
    exported: str = ""  # The ONNX file that was converted.

    @property
    def on_cpu(self) -> set[str]:
        return set(self.converted.on_cpu if self.converted else ())


class _Export(NamedTuple):
    path: str
    time_s: float
    sources: Sources
    maker: str  # Tells its interpreter from others.


class _Form(NamedTuple):
    """One way to export a model."""

    opset: int | None
    is_free: bool  # Its batch size and its length.


def _forms(job: ModuleJob, reference: ModelStudy) -> list[_Form]:
    """Lists them, the best first.

    Opset 23 has attention as one operator, which is faster, but older runtimes lack it.
    """
    if reference.traffic and not job.has_encoder:
        return [_Form(23, False)]
    frees = (
        [True] if reference.mix or job.is_batched else [True, False] if job.is_saved else [False]
    )
    return [_Form(opset, free) for free in frees for opset in [23, None][not reference.attends :]]


def require_variables(file: Path, names: Sequence[str]) -> None:
    """A revision that lacks one would run at another size than its rivals."""
    try:
        variables = read_python(file).variables
    except InputError as error:
        raise Failure("crash", str(error).removeprefix(f"{file.parent}/")) from None
    if lacking := [name for name in names if name not in variables and name != "batch_size"]:
        raise Failure("unsupported", f"this revision's {file.name} has no variable {lacking[0]}")


class Preparer:
    """Prepares one row. What other rows can use too goes into the caches of its job."""

    def __init__(
        self,
        run: ModelRun,
        job: ModuleJob,
        who: Contestant,
        setup: WorkerSetup,
        preparation: Preparation,
    ) -> None:
        job = job._replace(attention="")  # Each implementation is held to the same reference.
        self._run, self._job, self._who, self._preparation = run, job, who, preparation
        self._setup, self._timeout_s = setup, preparation.timeout_s
        # ONNX Runtime stands in for float64 only where it has all operators, which is on the CPU.
        self._device = "cpu" if job.form == "onnx" else setup.device
        self._case = preparation.cache((job, who.revision, run, self._device))
        self._any_size = preparation.cache((job.of_any_size(), who.revision, run, self._device))

    def prepare(self, dtype: str) -> Prepared:
        require_package(self._run.source, self._who)
        studied = self._case.once("reference", self._study)
        if self._who.framework not in RUNTIMES:
            return studied
        if (traffic := studied.reference.traffic) and not traffic.sees_all:
            raise Failure("unsupported", _NOT_PLAIN)
        converted = functools.partial(self._converted, studied, dtype)
        *preferred, last = _forms(self._job, studied.reference)
        for form in preferred:
            try:
                first = converted(form)
            except Failure as failure:
                if failure.status == "unavailable":  # Another export would not mend that.
                    raise
                continue
            if first.on_cpu:  # The CUDA provider gets an opset's operators later than the CPU's.
                with contextlib.suppress(Failure):
                    usual = converted(form._replace(opset=None))
                    return first if first.on_cpu <= usual.on_cpu else usual
            return first
        return converted(last)

    def _converted(self, studied: Prepared, dtype: str, form: _Form) -> Prepared:
        job, who, setup, reference = self._job, self._who, self._setup, studied.reference
        draws = list(reference.calibration) if dtype == QUANTISED and not job.phase else [0]
        tries = any(form) or (reference.attends and setup.gpu is not None)
        tries &= job.has_encoder or not job.phase
        name, sizes = (
            (who.framework, who.python, setup.device, dtype, form),
            (reference.traits.varying, form.is_free),
        )

        def convert(target: str) -> tuple[tuple[Converted, float], Sources]:
            request = Convert(
                export.path, dtype, studied.folder, draws, target, tries, job.generation, *sizes
            )
            with self._worker(who, f"{who.label}'s file", setup.device, setup.tf32) as process:
                began, made = awake_s(), process.ask(request, self._timeout_s)
                path = "" if made.path == export.path else os.path.relpath(made.path, target)
                described = made._replace(path=path), awake_s() - began
                return described, [*export.sources, *self._sources(process)]

        def converted() -> tuple[Converted, float]:
            target = self._preparation.pool.scratch.new_folder(self._any_size.folder)
            make, key = functools.partial(convert, target), (name, draws, export.maker)
            (made, time_s), _ = kept(job.of_any_size(), who, key, target, make)
            path = os.path.join(target, made.path) if made.path else export.path
            return made._replace(path=path), export.time_s + time_s

        export = (
            _Export(job.path, 0.0, [], "") if job.form == "onnx" else self._export(reference, form)
        )
        file, export_s = self._any_size.once(name, converted)
        return dataclasses.replace(studied, converted=file, export_s=export_s, exported=export.path)

    def _export(
        self, reference: ModelStudy, form: _Form, process: Process | None = None
    ) -> _Export:
        """Exports the model, in `process` or in a worker of its own, unless that has been done."""
        job, who, for_gpu = self._job, self._maker(["torch"], "the export"), self._device != "cpu"

        def make(path: str) -> tuple[float, Sources]:
            given = contextlib.nullcontext(process) if process else None
            with given or self._worker(who, "the export") as worker:
                began = awake_s()
                names, sizes = (
                    [o.name for o in reference.expected[0]],
                    (reference.traits.varying, form.is_free),
                )
                request = Export(job, self._case.folder, path, form.opset, for_gpu, names, *sizes)
                worker.ask(request, self._timeout_s)
                return awake_s() - began, self._sources(worker)

        def export() -> _Export:
            folder = self._preparation.pool.scratch.new_folder(self._any_size.folder)
            path, key = os.path.join(folder, "model.onnx"), ("export", form, for_gpu)
            made = kept(job.of_any_size(), who, key, folder, functools.partial(make, path))
            return _Export(path, *made, repr((who.python, who.variables)))

        return self._any_size.once(("export", form), export)

    def _sources(self, process: Process) -> Sources:
        return process.ask(ListSources(), self._timeout_s) if may_keep(self._job, self._who) else []

    def _maker(self, frameworks: Sequence[str], making: str) -> Contestant:
        usual = find_maker(frameworks, self._run.source, self._run.contestants, making)
        return dataclasses.replace(usual, revision=self._who.revision)

    def _room(self) -> Room:
        host, gpu = free_memory_bytes(), WorkerSetup(self._device).gpu
        if gpu is None:
            return Room(host)
        return Room(host, self._preparation.pool.gpu(gpu).capacity_bytes or host)

    def _study(self) -> Prepared:
        """Computes the reference. The export follows in that worker, if it has the imports."""
        job, run, folder, device = self._job, self._run, self._case.folder, self._device
        who = self._maker(run.source.frameworks or RUNTIMES[:1], "the reference")
        try:
            run.source.fetch()
        except InputError as error:
            raise Failure("unavailable", str(error)) from None
        exports = who.framework == "torch" and device == "cpu" and not job.training
        exports &= any(row.framework in RUNTIMES and not row.missing for row in run.contestants)
        draws = run.draws._replace(calibrates=run.draws.calibrates and not job.phase)
        request = ComputeReference(job, folder, draws, self._room())
        process: Process | None = None

        def compute() -> tuple[ModelStudy, Sources]:
            nonlocal process
            process = ending.enter_context(self._worker(who, "the reference or the export", device))
            return process.ask(request, self._timeout_s), self._sources(process)

        with contextlib.ExitStack() as ending:
            reference, _ = kept(job, who, ("reference", draws, device), folder, compute)
            imported = (
                process.ask(ListImports(), self._timeout_s) if process and who.revision else None
            )
            if exports:
                with contextlib.suppress(Failure):  # It is kept for the rows that need the file.
                    self._export(reference, _forms(job, reference)[0], process)
        with_slack = functools.partial(self._with_slack, who, reference)
        own_quality = functools.partial(self._own_quality, who, reference)
        return Prepared(folder, reference, imported, with_slack, own_quality)

    def _own_quality(
        self,
        who: Contestant,
        reference: ModelStudy,
        draws: list[int],
        outputs: list[list[np.ndarray]],
    ) -> float:
        request = ComputeQuality(self._job, self._case.folder, draws, reference.traits, outputs)
        with self._worker(who, "the file's quality()", self._device, among_rows=True) as process:
            return process.ask(request, self._timeout_s)

    def _with_slack(self, who: Contestant, reference: ModelStudy) -> list[list[ExpectedOutput]]:
        def compute() -> list[list[ExpectedOutput]]:
            request = ComputeSlack(self._job, self._case.folder, reference.draws, reference.traits)
            making = "the reference's slack"
            with self._worker(who, making, self._device, among_rows=True) as process:
                return process.ask(request, self._timeout_s)

        return reference.expected if reference.has_slack else self._case.once("slack", compute)

    @contextlib.contextmanager
    def _worker(
        self,
        who: Contestant,
        making: str,
        device: str = "cpu",
        tf32: bool = False,
        among_rows: bool = False,
    ) -> Iterator[Process]:
        """Starts a worker, for as long as it is needed.

        The rows' workers start beside it or, if it is `among_rows` being measured, stay alive.
        """
        setup = WorkerSetup(device, default_threads(), tf32=tf32, keeps_memory=False)
        key = for_source(WorkerKey(who, setup, 0), self._run.source, making)
        pool, rows = self._preparation.pool, self._preparation.row_workers
        wanted = key.contestant, key.setup
        for row in rows:
            if row.parent and (row.contestant, row.setup._replace(keeps_memory=False)) == wanted:
                key = dataclasses.replace(row, owner=making)  # It shares the rows' import.
        with self._preparation.observer.preparing(making):
            pool.ensure_started([key], pool.keys if among_rows else [*rows], 0)
            process = pool.worker(key).process
            try:
                yield process
            finally:
                process.kill()
