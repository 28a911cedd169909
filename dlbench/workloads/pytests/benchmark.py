"""`dlbench pytest PATH…`."""

import contextlib
import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.plan import Case, PlannedGroup
from dlbench.engine.workers.pool import IMPORT_TIMEOUT_S, WorkerPool
from dlbench.engine.workload import Refused
from dlbench.errors import InputError
from dlbench.options import one, repeated
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.operations.pytest_session import OpenSession
from dlbench.worker.pytests.messages import Collected
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.measuring_options import SETTINGS, MeasuringOptions
from dlbench.workloads.pytests.workload import PytestWorkload
from dlbench.workloads.python_files import digest_of_source
from dlbench.workloads.sweeps import combinations, require_few, with_threads

NAMES: dict[str, str] = {}
ABOUT = "Time the tests that use pytest-benchmark's `benchmark` fixture."
_THREADS = [option for option in SETTINGS if option.name == "threads"]


@dataclass(frozen=True, kw_only=True)
class PytestOptions(MeasuringOptions):
    usual_budget_s = 1.0
    usual_frameworks = "dlbench's own Python"

    path: tuple[Path, ...] = repeated(Path, "PATH", "as if it followed the first", "cases")
    k: str | None = one(str, "EXPRESSION", "only the tests that match, as in pytest", "cases")
    m: str | None = one(str, "EXPRESSION", "markers, in place of those in addopts", "cases")


def find(name: str) -> Benchmark[PytestOptions]:
    plan = functools.partial(_plan, Path(name))
    return Benchmark(("pytest", name), ABOUT, {"settings": _THREADS}, PytestOptions, plan)


def _plan(first: Path, options: PytestOptions, planning: Planning) -> list[PlannedGroup]:
    paths = [first, *options.path]
    for path in paths:
        if not os.path.exists(str(path).partition("::")[0]):
            raise InputError(f"{path}: no such file or folder")
    arguments = [*map(os.path.abspath, paths), *([f"-k={options.k}"] if options.k else [])]
    arguments += ["-m", options.m] if options.m else []
    session = OpenSession(tuple(arguments), str(planning.checkouts.scratch.path), options.seed or 0)
    usual = ("numpy" if options.revision else "pytest=numpy",)
    found = planning.contestants(dataclasses.replace(options, framework=options.framework or usual))
    near = first / "conftest.py" if first.is_dir() else first
    newest = next(reversed(planning.revisions(options, near)), None)
    collected = _collect(dataclasses.replace(found[-1], revision=newest), session, planning)
    if not collected.tests:
        matching = f" and matches {options.k!r}" if options.k else ""
        none = f"{', '.join(map(str, paths))}: no test has the benchmark fixture{matching}"
        if collected.left_out and not options.k:
            none = f"no test with the benchmark fixture is selected: {collected.left_out[0]}"
        raise InputError(next(iter(collected.errors.values()), none))
    if not (options.k or options.m):
        planning.notes += [f"not all tests are selected: {why}" for why in collected.left_out]
    points = combinations(_THREADS, with_threads(options.sweeps))
    require_few(len(points) * len(collected.tests))
    digest = functools.cache(lambda file: digest_of_source(Path(file).read_bytes()))
    cases = [
        Case(
            node.partition("::")[0] or os.path.basename(file),
            {"test": node.partition("::")[2], **point},
            PytestWorkload(session, node, WorkerSetup(threads=point["threads"])),
            digest(file),
        )
        for node, file in collected.tests.items()
        for point in points
    ]
    cases += [
        Case(node, {"test": "", **point}, Refused(PytestWorkload.kind, error, status="crash"))
        for node, error in collected.errors.items()
        for point in points
    ]
    return planning.groups(cases, options, found, near=near)


def _collect(who: Contestant, session: OpenSession, planning: Planning) -> Collected:
    """Collects the tests in a worker, since that imports them."""
    with contextlib.closing(WorkerPool([], checkouts=planning.checkouts)) as pool:
        try:
            [key] = PytestWorkload(session, "", WorkerSetup(threads=1)).workers(who, 0)
            if who.revision:
                planning.checkouts.prepare(who.revision, planning.say)
            pool.ensure_started([key], [], 0)
            return pool.worker(key).process.ask(session, IMPORT_TIMEOUT_S)
        except Failure as failure:
            raise InputError(failure.reason) from None
