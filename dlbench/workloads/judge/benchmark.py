"""`dlbench judge`, of a reference file, a built-in kernel or a folder of problems."""

import dataclasses
import functools
import os
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup, PlannedRow
from dlbench.errors import InputError, OptionError
from dlbench.options import one, repeated
from dlbench.specs.judge import LIBRARIES, Problem
from dlbench.specs.kernel import find_kernel
from dlbench.specs.options import Option, integer, one_of, suggestion
from dlbench.specs.settings import KernelJob
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.judge import folders
from dlbench.workloads.judge.builds import Builds
from dlbench.workloads.judge.files import (
    BASELINE,
    MISSING,
    CodeFile,
    read_candidates,
    read_in_folder,
    read_reference,
)
from dlbench.workloads.judge.workload import JudgeWorkload
from dlbench.workloads.kernel import benchmark as kernels
from dlbench.workloads.kernel.cases import KERNEL_SETTINGS, kernel_cases
from dlbench.workloads.kernel.workload import KernelWorkload
from dlbench.workloads.literals import Parameter, error_share, parameter
from dlbench.workloads.measuring_options import SETTINGS, MeasuringOptions
from dlbench.workloads.python_files import stem_of
from dlbench.workloads.sweeps import combinations, require_few, setup_of, with_threads

NAMES = kernels.NAMES
_PASS = one_of("pass", "forward|backward", "backward is forward plus all gradients")
_KERNEL_SETTINGS = [setting for setting in KERNEL_SETTINGS if setting.name != "context"]
_DTYPE, _CACHE = (next(s for s in KERNEL_SETTINGS if s.name == name) for name in ("dtype", "cache"))
_FILE_SETTINGS = [
    _PASS,
    _DTYPE._replace(default="", help=f"casts the weights and the float inputs: {_DTYPE.help}"),
    *(setting for setting in SETTINGS if setting is not _DTYPE),
    _CACHE._replace(default=""),
]


@dataclass(frozen=True, kw_only=True)
class JudgeOptions(MeasuringOptions):
    usual_budget_s = 1.0
    usual_frameworks = "the one that the files import; candidates run under the first"

    candidate: tuple[Path, ...] = repeated(Path, "FILE.py", "as if it followed the reference")
    max_error: float | None = one(
        error_share, "X", "a relative error to allow, where rounding alone allows less"
    )
    seed: int | None = one(integer(0), "N", "of the weights and the inputs (default: a new one)")

    def chosen_seed(self) -> int:
        return secrets.randbits(48) if self.seed is None else self.seed


@dataclass(frozen=True, kw_only=True)
class JudgeFileOptions(JudgeOptions):
    param: tuple[Parameter, ...] = repeated(
        lambda text: parameter(text, "pass", "cache"),
        "NAME=VALUE,...",
        "a variable of the files",
        "cases",
    )


@dataclass(frozen=True, kw_only=True)
class JudgeFolderOptions(JudgeFileOptions):
    candidate: tuple[Path, ...] = repeated(Path, "FOLDER", "as if it followed the problems")
    param: tuple[Parameter, ...] = repeated(
        lambda text: parameter(text, "pass", "cache", "problem"),
        "NAME=VALUE,...",
        "a variable of the problems that have it",
        "cases",
    )


@dataclass(frozen=True, kw_only=True)
class JudgeKernelOptions(JudgeOptions, kernels.KernelOptions):
    pass


def find(name: str) -> Benchmark[Any] | None:
    command = ("judge", name)
    if name in NAMES:
        swept = {"cases": [*find_kernel(name).options, kernels.SET], "settings": _KERNEL_SETTINGS}
        about = f"Check and time each CANDIDATE.py that follows, against {NAMES[name]}."
        return Benchmark(
            command, about, swept, JudgeKernelOptions, functools.partial(_of_kernel, name)
        )
    if os.path.isdir(name):
        about = "Check and time each folder of CANDIDATES that follows, against these problems."
        of_folder = functools.partial(_of_folder, Path(name))
        return Benchmark(
            command, about, {"settings": _FILE_SETTINGS}, JudgeFolderOptions, of_folder
        )
    if not name.lower().endswith(".py"):
        return None
    about = "Check and time each CANDIDATE.py that follows, against this reference."
    plan = functools.partial(_of_file, Path(name))
    return Benchmark(command, about, {"settings": _FILE_SETTINGS}, JudgeFileOptions, plan)


def _of_kernel(name: str, options: JudgeKernelOptions, planning: Planning) -> list[PlannedGroup]:
    options, files = options.for_kernels(), read_candidates(options.candidate, None).values()
    found = _frameworks(
        next((file.library for file in files if not file.fault), "numpy"), options, planning
    )
    candidates, cases = read_candidates(options.candidate, None, [who.label for who in found]), []
    seed, max_error, builds = options.chosen_seed(), options.max_error or 0.0, Builds()
    specs = kernels.specs_of(name, options, planning, 1)
    for case in kernel_cases(name, specs, options.sweeps):
        kernel = case.workload
        assert isinstance(kernel, KernelWorkload)
        if kernel.job.dtype == "bfloat16" and found[0].framework == "numpy":
            raise OptionError("dtype", "NumPy has no bfloat16")
        execution = kernel.job.execution
        workload = JudgeWorkload(
            kernel,
            None,
            candidates,
            kernel.setup,
            execution,
            seed,
            max_error,
            builds,
            kernel.job.cold_cache,
        )
        cases.append(dataclasses.replace(case, workload=workload))
    return _groups(cases, found, candidates, options, planning)


def _require_variables(options: JudgeFileOptions, path: Path, known: Collection[str]) -> None:
    names = [name for name, _ in options.param]
    for name in names:
        if names.count(name) > 1:
            raise OptionError("param", f"{name} comes twice; give its values in one comma list")
        if name not in known:
            advice = suggestion(name, sorted(known)) if known else "it has none"
            raise OptionError("param", f"{path} has no variable {name}; {advice}")


def _file_cases(
    name: str,
    reference: CodeFile,
    candidates: Mapping[str, CodeFile],
    options: JudgeFileOptions,
    seed: int,
    builds: Builds,
) -> Iterator[Case]:
    names = [name for name, _ in options.param if name in reference.variables]
    swept = [*(Option(name, "", str, "", "") for name in names), *_FILE_SETTINGS]
    for point in combinations(swept, {**with_threads(options.sweeps), **dict(options.param)}):
        assignments = tuple((name, str(point[name])) for name in names)
        backward, dtype = point["pass"] == "backward", point.get("dtype", "")
        workload = JudgeWorkload(
            Problem(reference.source, assignments, backward, dtype=KernelJob(dtype).storage),
            reference,
            candidates,
            setup_of({**point, "dtype": dtype}),
            point.get("execution"),
            seed,
            options.max_error or 0.0,
            builds,
            point.get("cache") == "cold",
        )
        yield Case(name, point, workload, reference.digest)


def _of_file(path: Path, options: JudgeFileOptions, planning: Planning) -> list[PlannedGroup]:
    options, reference, seed = options.for_kernels(), read_reference(path), options.chosen_seed()
    _require_variables(options, path, reference.variables)
    found = _frameworks(reference.library, options, planning)
    candidates = read_candidates(options.candidate, reference, [who.label for who in found])
    cases = list(_file_cases(stem_of(path), reference, candidates, options, seed, Builds()))
    return _groups(cases, found, candidates, options, planning)


def _of_folder(folder: Path, options: JudgeFolderOptions, planning: Planning) -> list[PlannedGroup]:
    options, paths = options.for_kernels(), folders.python_files(folder, options.candidate)
    problems = {name: read_in_folder(path) for name, path in paths.items()}
    if all(file.fault for file in problems.values()):
        raise InputError(next(iter(problems.values())).fault)
    if others := [name for name, file in problems.items() if file.is_other_code]:
        planning.notes.append(
            f"{folder}: {len(others):,} of its files are no problems, such as {others[0]}"
        )
    for name in others:
        del problems[name], paths[name]
    _require_variables(options, folder, {v for file in problems.values() for v in file.variables})
    usual = next(file.library for file in problems.values() if not file.fault)
    frameworks = functools.cache(lambda library: _frameworks(library, options, planning))
    taken = [BASELINE, *(who.label for who in frameworks(usual))]
    contestants = folders.contestants_in(options.candidate, paths, taken, planning.notes.append)
    benchmark, seed, builds = folders.name_of(folder), options.chosen_seed(), Builds()
    groups: list[PlannedGroup] = []
    for name, reference in problems.items():
        candidates = {
            label: read_in_folder(files[name], reference) if name in files else MISSING
            for label, files in contestants.items()
        }
        cases = [
            dataclasses.replace(case, parameters={"problem": name, **case.parameters})
            for case in _file_cases(benchmark, reference, candidates, options, seed, builds)
        ]
        found = frameworks(usual if reference.fault else reference.library)
        groups += _groups(cases, found, candidates, options, planning)
        require_few(len(groups))
    return groups


def _frameworks(usual: str, options: JudgeOptions, planning: Planning) -> list[Contestant]:
    found = planning.contestants(
        dataclasses.replace(options, framework=options.framework or (usual,))
    )
    if found[0].framework not in LIBRARIES:
        cause = f"candidates run under the first, which must be one of {', '.join(LIBRARIES)}"
        raise OptionError("framework", cause)
    if BASELINE in [who.label for who in found[1:]]:
        raise OptionError("framework", f"{BASELINE} is the first one's label")
    return found


def _groups(
    cases: Sequence[Case],
    found: Sequence[Contestant],
    candidates: Mapping[str, CodeFile],
    options: JudgeOptions,
    planning: Planning,
) -> list[PlannedGroup]:
    if options.versus and options.versus.parameter != "framework":
        raise OptionError("versus", "judge compares candidates; framework=LABEL names the baseline")
    baseline, *judged = (
        dataclasses.replace(found[0], label=label) for label in [BASELINE, *candidates]
    )
    everyone = [baseline, *found[1:], *judged]
    groups = planning.groups(cases, options, everyone)
    for row in (row for group in groups for row in group.rows):
        if isinstance(row.workload, JudgeWorkload):
            row.workload.plan_build(row.contestant)

    def with_digest(row: PlannedRow) -> PlannedRow:
        if (file := candidates.get(row.entry.label)) is None:
            return row
        return dataclasses.replace(row, entry=replace(row.entry, source_digest=file.digest))

    return [dataclasses.replace(group, rows=list(map(with_digest, group.rows))) for group in groups]
