"""Cases and contestants, arranged into the groups that are interleaved and compared."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.engine.contestants import Contestant
from dlbench.engine.team import Workload
from dlbench.errors import InputError
from dlbench.results.records import Entry
from dlbench.specs.options import Value, suggestion


@dataclass(frozen=True, slots=True)
class Case:
    benchmark: str
    parameters: dict[str, Value]
    workload: Workload


@dataclass(frozen=True, slots=True)
class PlannedRow:
    entry: Entry
    workload: Workload
    contestant: Contestant


@dataclass(frozen=True, slots=True)
class PlannedGroup:
    id: str
    rows: list[PlannedRow]


@dataclass(frozen=True)
class Versus:
    """What is compared, and which of its values is the baseline: by default the first."""

    parameter: str = "framework"
    baseline: str | None = None


@dataclass(frozen=True)
class Limits:
    budget_s: float  # Sampling time for each row, over all its replicates.
    timeout_s: float | None = None
    replicates: int | None = None
    margin: float = 0.02
    seed: int = 0


# These values stay out of a case's id, so that naming a default does not rename the case.
_IMPLIED = {"vendor_kernels": "on", "cache": "warm"}


def case_id(benchmark: str, parameters: dict[str, Value]) -> str:
    parts = [f"{key}={value}" for key, value in parameters.items() if _IMPLIED.get(key) != value]
    return "/".join([benchmark, *parts])


def plan_groups(
    cases: Sequence[Case], contestants: Sequence[Contestant], versus: Versus
) -> list[PlannedGroup]:
    by_framework = versus.parameter == "framework"
    known = ["framework", *cases[0].parameters]
    if versus.parameter not in known:
        advice = suggestion(versus.parameter, known)
        raise InputError(f"--versus: this sweep has no parameter {versus.parameter!r}; {advice}")
    members: dict[str, list[tuple[Case, Contestant]]] = {}
    for case in {case_id(case.benchmark, case.parameters): case for case in cases}.values():
        shared = {key: value for key, value in case.parameters.items() if key != versus.parameter}
        for contestant in contestants:
            key = shared if by_framework else {**shared, "label": contestant.label}
            members.setdefault(case_id(case.benchmark, key), []).append((case, contestant))
    return [_group(name, rows, versus) for name, rows in members.items()]


def _group(name: str, members: list[tuple[Case, Contestant]], versus: Versus) -> PlannedGroup:
    by_framework = versus.parameter == "framework"
    values = [
        contestant.label if by_framework else str(case.parameters[versus.parameter])
        for case, contestant in members
    ]
    if versus.baseline is not None and versus.baseline not in values:
        raise InputError(
            f"--versus: {versus.parameter}={versus.baseline} is not in the sweep, which has "
            + ", ".join(values)
        )
    rows = []
    for value, (case, contestant) in zip(values, members, strict=True):
        entry = Entry(
            benchmark=case.benchmark,
            case=case_id(case.benchmark, case.parameters),
            parameters=case.parameters,
            label=contestant.label,
            framework=contestant.framework,
            where=contestant.where,
            name=value if by_framework else f"{versus.parameter}={value}",
            baseline=values.index(versus.baseline or values[0]),
        )
        rows.append(PlannedRow(entry, case.workload, contestant))
    return PlannedGroup(name, rows)
