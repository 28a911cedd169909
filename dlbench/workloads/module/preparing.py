"""Makes what a group's rows need before it is measured: a reference, an export, conversions.

Each is made once for a case, in a worker that ends before any timing begins.
"""

import contextlib
import dataclasses
import functools
import os
import shutil
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant, Wanted
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.plan import Observer, PlannedGroup, PlannedRow
from dlbench.engine.revisions import Revision
from dlbench.engine.schedule.group import GroupRun
from dlbench.engine.schedule.sizing import size_to_detect
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import Process, WorkerPool
from dlbench.engine.workload import Refused, Workload
from dlbench.errors import DiskFull, InputError
from dlbench.results.records import Group
from dlbench.specs.module import ModuleJob
from dlbench.specs.settings import QUANTISED, WorkerSetup
from dlbench.system import interpreters
from dlbench.system.limits import default_threads
from dlbench.worker.modules.outputs import Reference
from dlbench.worker.modules.samples import calibrating_draws
from dlbench.worker.operations.module import ComputeReference, Convert, Converted, Export
from dlbench.worker.revision_imports import Imported
from dlbench.worker.server import ListImports
from dlbench.workloads.module.sources import Source
from dlbench.workloads.module.workload import RUNTIMES, ModuleWorkload, Prepared, imports_for
from dlbench.workloads.python_files import read_python

_TIMEOUT_S = 3600.0
_NOT_PLAIN = "dlbench exports a cache only where every layer attends to the whole context"

T = TypeVar("T")


def with_preparation(groups: Sequence[PlannedGroup], source: Source) -> list[PlannedGroup]:
    rows = [row for group in groups for row in group.rows]
    preparer = _Preparer(source, rows)
    return [
        dataclasses.replace(group, runner=functools.partial(preparer.measure, _jobs(following)))
        for group, following in zip(groups, [*groups[1:], None], strict=True)
    ]


def _jobs(group: PlannedGroup | None) -> set[ModuleJob]:
    workloads = [row.workload for row in group.rows] if group else []
    jobs = {own.job for own in workloads if isinstance(own, ModuleWorkload)}
    return jobs | {job.of_any_size() for job in jobs}


def _opsets(reference: Reference) -> list[int | None]:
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


def _require_variables(file: Path, names: Sequence[str]) -> None:
    """A revision that lacks one would run at another size than its rivals."""
    try:
        variables = read_python(file).variables
    except InputError as error:
        raise Failure("crash", str(error).removeprefix(f"{file.parent}/")) from None
    if lacking := [name for name in names if name not in variables and name != "batch_size"]:
        raise Failure("unsupported", f"this revision's {file.name} has no variable {lacking[0]}")


def _reference_contestant(framework: str, named: Sequence[Contestant]) -> Contestant:
    """The usual interpreter, unless only others are named: the model may need their packages."""
    own = [who for who in named if who.framework == framework and not who.missing]
    if own and all(who.where for who in own):
        return own[0]
    if own:
        return next(who for who in own if not who.where)
    [usual] = contestants.resolve([Wanted(framework, framework, None)], lenient=True)
    if usual.missing:
        raise Failure("unavailable", f"the reference needs {framework}: {usual.missing}")
    return usual


@dataclasses.dataclass
class _Case:
    """What has been made for one job and revision, or how that failed."""

    folder: str
    revision: Revision | None
    imported: Imported | None = None
    made: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def once(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self.made:
            try:
                self.made[name] = make()
            except Failure as failure:
                self.made[name] = failure
        if isinstance(result := self.made[name], Failure):
            raise result
        return result  # type: ignore[no-any-return]


class _Preparer:
    def __init__(self, source: Source, rows: Sequence[PlannedRow]) -> None:
        self._source, self._cases = source, dict[tuple[ModuleJob, Revision | None], _Case]()
        self._named = list(dict.fromkeys(row.contestant for row in rows))
        self._calibrates = any(row.entry.asked["dtype"] == QUANTISED for row in rows)
        self._for_gpu = any(row.entry.asked["device"] != "cpu" for row in rows)

    def measure(
        self, kept: set[ModuleJob], planned: PlannedGroup, pool: WorkerPool, observer: Observer
    ) -> Group:
        """The files of the jobs that are `kept` serve the next group too."""
        self._pool, self._observer = pool, observer
        self._timeout_s = planned.limits.timeout_s or _TIMEOUT_S
        try:
            rows = [dataclasses.replace(row, workload=self._ready(row)) for row in planned.rows]
            ready = dataclasses.replace(planned, rows=rows)
            sized = size_to_detect(ready, pool, observer) if ready.limits.detect else ready
            return GroupRun(sized, pool, observer).measure()
        except BaseException:
            kept = set()
            raise
        finally:
            usual_path = self._source.path
            for key in [key for key in self._cases if key[0]._replace(path=usual_path) not in kept]:
                shutil.rmtree(self._cases.pop(key).folder, ignore_errors=True)

    def _ready(self, row: PlannedRow) -> Workload:
        workload = row.workload
        if not isinstance(workload, ModuleWorkload) or workload.refusal(row.contestant):
            return workload
        try:
            workload = self._from_revision(workload, row.contestant.revision)
            return dataclasses.replace(workload, prepared=self._prepare(workload, row.contestant))
        except Failure as failure:
            return Refused(workload.kind, failure.reason, status=failure.status)
        except DiskFull as error:
            return Refused(workload.kind, str(error))

    def _from_revision(self, workload: ModuleWorkload, revision: Revision | None) -> ModuleWorkload:
        """The model is what a commit changes, so its file is the revision's if that has one."""
        job = workload.job
        if not (revision and (copy := self._pool.checkouts.copy_of(revision, Path(job.path)))):
            return workload
        if job.form == "file":
            _require_variables(copy, [name for name, _ in job.assignments])
        return dataclasses.replace(workload, job=job._replace(path=str(copy)), own_file=copy.name)

    def _case(self, job: ModuleJob, revision: Revision | None) -> _Case:
        if (job, revision) not in self._cases:
            self._cases[job, revision] = _Case(self._pool.scratch.new_folder(), revision)
        return self._cases[job, revision]

    def _prepare(self, workload: ModuleWorkload, who: Contestant) -> Prepared:
        job = workload.job
        _require_packages(job, who)
        case = self._case(job, who.revision)
        reference = case.once("reference", lambda: self._study(job, case))
        if who.framework not in RUNTIMES:
            return Prepared(case.folder, reference)
        if reference.traffic and not reference.traffic.sees_all:
            raise Failure("unsupported", _NOT_PLAIN)
        *preferred, last = _opsets(reference)
        for opset in preferred:
            try:
                first = self._converted(workload, who, reference, opset)
            except Failure as failure:
                if failure.status == "unavailable":  # Another export would not mend that.
                    raise
                continue
            if first.on_cpu:  # The CUDA provider gets an opset's operators later than the CPU's.
                with contextlib.suppress(Failure):
                    usual = self._converted(workload, who, reference, last)
                    return first if first.on_cpu <= usual.on_cpu else usual
            return first
        return self._converted(workload, who, reference, last)

    def _converted(
        self, workload: ModuleWorkload, who: Contestant, reference: Reference, opset: int | None
    ) -> Prepared:
        job, dtype = workload.job, workload.dtype
        case, first = self._cases[job, who.revision], reference.draws
        folder, device = case.folder, workload.setup.device
        shared = self._case(job.of_any_size(), who.revision)

        def export() -> tuple[str, float]:
            if job.form == "onnx":
                return job.path, 0.0
            with self._worker(self._maker("torch", case), job, "the export") as own:
                return self._export(own, job, case, opset)

        def convert() -> tuple[Converted, float]:
            calibration = range(first, first + calibrating_draws(reference.batch_size))
            draws = list(calibration) if dtype == QUANTISED and not job.phase else [0]
            tries = not job.phase and (bool(opset) or (reference.attends and device != "cpu"))
            target = self._pool.scratch.new_folder(shared.folder)
            request = Convert(path, dtype, folder, draws, target, tries, job.phase)
            with self._worker(who, job, f"{who.label}'s file", workload.setup) as process:
                began = awake_s()
                return process.ask(request, self._timeout_s), awake_s() - began

        path, export_s = shared.once(("export", opset), export)
        converted, convert_s = shared.once(
            (who.framework, who.python, device, dtype, opset), convert
        )
        on_cpu = frozenset(converted.on_cpu)
        return Prepared(
            folder, reference, converted.path, export_s + convert_s, on_cpu, case.imported
        )

    def _export(
        self, process: Process, job: ModuleJob, case: _Case, opset: int | None
    ) -> tuple[str, float]:
        folder = self._case(job.of_any_size(), case.revision).folder
        path, began = os.path.join(folder, f"model{opset or ''}.onnx"), awake_s()
        process.ask(Export(job, case.folder, path, opset, self._for_gpu), self._timeout_s)
        return path, awake_s() - began

    def _maker(self, framework: str, case: _Case) -> Contestant:
        usual = _reference_contestant(framework, self._named)
        return dataclasses.replace(usual, revision=case.revision)

    def _study(self, job: ModuleJob, case: _Case) -> Reference:
        """The export follows in the same worker, which has the model's imports behind it."""
        who = self._maker(RUNTIMES[0] if job.form == "onnx" else "torch", case)
        _require_packages(job, who)
        try:
            self._source.fetch()
        except InputError as error:
            raise Failure("unavailable", str(error)) from None
        folder = case.folder
        exports = job.form != "onnx" and not job.training
        exports &= any(own.framework in RUNTIMES and not own.missing for own in self._named)
        with self._worker(who, job, "the reference or the export") as process:
            reference = process.ask(
                ComputeReference(job, folder, self._calibrates and not job.phase, self._for_gpu),
                self._timeout_s,
            )
            if case.revision:
                case.imported = process.ask(ListImports(), self._timeout_s)
            opset, shared = _opsets(reference)[0], self._case(job.of_any_size(), case.revision)
            if exports:
                with contextlib.suppress(Failure):  # It is kept for the rows that need the file.
                    shared.once(("export", opset), lambda: self._export(process, job, case, opset))
        return reference

    @contextlib.contextmanager
    def _worker(
        self, who: Contestant, job: ModuleJob, making: str, like: WorkerSetup | None = None
    ) -> Iterator[Process]:
        """It is on the CPU, or on the device of the rows that it is `like`."""
        setup = WorkerSetup(threads=default_threads(), keeps_memory=False)
        if like:
            setup = setup._replace(device=like.device, tf32=like.tf32)
        key = WorkerKey(who, setup, 0, owner=making, imports=imports_for(job, who))
        with self._observer.preparing(making):
            self._pool.ensure_started([key], [], 0)
            process = self._pool.worker(key).process
            try:
                yield process
            finally:
                process.kill()
