"""`dlbench judge REFERENCE.py CANDIDATE.py…` and `dlbench judge KERNEL CANDIDATE.py…`."""

import dataclasses
import functools
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup, PlannedRow
from dlbench.errors import OptionError
from dlbench.options import one, repeated
from dlbench.specs.judge import LIBRARIES, Problem
from dlbench.specs.kernel import find_kernel
from dlbench.specs.options import Option, integer, one_of, suggestion
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.judge.files import BASELINE, CodeFile, read_candidates, read_reference
from dlbench.workloads.judge.workload import JudgeWorkload
from dlbench.workloads.kernel import benchmark as kernels
from dlbench.workloads.kernel.cases import KERNEL_SETTINGS, kernel_cases
from dlbench.workloads.kernel.workload import KernelWorkload
from dlbench.workloads.literals import Parameter, error_share, parameter
from dlbench.workloads.measuring_options import SETTINGS, MeasuringOptions
from dlbench.workloads.python_files import stem_of
from dlbench.workloads.sweeps import combinations, setup_of, with_threads

NAMES = kernels.NAMES
_PASS = one_of("pass", "forward|backward", "backward is forward plus all gradients")
_FILE_SETTINGS = [_PASS, *(setting for setting in SETTINGS if setting.name != "dtype")]
_KERNEL_SETTINGS = [
    setting for setting in KERNEL_SETTINGS if setting.name not in ("cache", "context")
]


@dataclass(frozen=True, kw_only=True)
class JudgeOptions(MeasuringOptions):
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
        lambda text: parameter(text, "pass"), "NAME=VALUE,...", "a variable of the files", "cases"
    )


@dataclass(frozen=True, kw_only=True)
class JudgeKernelOptions(JudgeOptions, kernels.KernelOptions):
    pass


def find(name: str) -> Benchmark[JudgeFileOptions] | Benchmark[JudgeKernelOptions] | None:
    command = ("judge", name)
    if name in NAMES:
        swept = {"cases": [*find_kernel(name).options, kernels.SET], "settings": _KERNEL_SETTINGS}
        about = f"Check and time each CANDIDATE.py that follows, against {NAMES[name]}."
        return Benchmark(
            command, about, swept, JudgeKernelOptions, functools.partial(_of_kernel, name)
        )
    if not name.lower().endswith(".py"):
        return None
    about = "Check and time each CANDIDATE.py that follows, against this reference."
    plan = functools.partial(_of_file, Path(name))
    return Benchmark(command, about, {"settings": _FILE_SETTINGS}, JudgeFileOptions, plan)


def _of_kernel(name: str, options: JudgeKernelOptions, planning: Planning) -> list[PlannedGroup]:
    files = read_candidates(options.candidate, None).values()
    found = _frameworks(
        next((file.library for file in files if not file.fault), "numpy"), options, planning
    )
    candidates, cases = read_candidates(options.candidate, None, [who.label for who in found]), []
    seed, max_error = options.chosen_seed(), options.max_error or 0.0
    specs = kernels.specs_of(name, options, planning, 1)  # Each call's inputs cross to the GPU.
    for case in kernel_cases(name, specs, options.sweeps):
        kernel = case.workload
        assert isinstance(kernel, KernelWorkload)
        if kernel.job.dtype == "bfloat16" and found[0].framework == "numpy":
            raise OptionError("dtype", "NumPy has no bfloat16")
        execution = kernel.job.execution
        workload = JudgeWorkload(kernel, None, candidates, kernel.setup, execution, seed, max_error)
        cases.append(dataclasses.replace(case, workload=workload))
    return _groups(cases, found, candidates, options, planning)


def _of_file(path: Path, options: JudgeFileOptions, planning: Planning) -> list[PlannedGroup]:
    reference, names = read_reference(path), [name for name, _ in options.param]
    for name in names:
        if names.count(name) > 1:
            raise OptionError("param", f"{name} comes twice; give its values in one comma list")
        if name not in reference.variables:
            known = sorted(reference.variables)
            advice = suggestion(name, known) if known else "it has none"
            raise OptionError("param", f"{path} has no variable {name}; {advice}")
    found, cases = _frameworks(reference.library, options, planning), []
    candidates = read_candidates(options.candidate, reference, [who.label for who in found])
    seed, max_error = options.chosen_seed(), options.max_error or 0.0
    swept = [*(Option(name, "", str, "", "") for name in names), *_FILE_SETTINGS]
    for point in combinations(swept, {**with_threads(options.sweeps), **dict(options.param)}):
        assignments = tuple((name, str(point[name])) for name in names)
        problem = Problem(reference.source, assignments, point["pass"] == "backward")
        setup, execution = setup_of({**point, "dtype": ""}), point.get("execution")
        workload = JudgeWorkload(problem, reference, candidates, setup, execution, seed, max_error)
        cases.append(Case(stem_of(path), point, workload, reference.digest))
    return _groups(cases, found, candidates, options, planning)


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

    def with_digest(row: PlannedRow) -> PlannedRow:
        if (file := candidates.get(row.entry.label)) is None:
            return row
        return dataclasses.replace(row, entry=replace(row.entry, source_digest=file.digest))

    return [dataclasses.replace(group, rows=list(map(with_digest, group.rows))) for group in groups]
