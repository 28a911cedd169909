"""Cases and contestants, arranged into the groups that are interleaved and compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.observer import Observer
from dlbench.engine.revisions import Revision
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Refused, Workload
from dlbench.errors import OptionError, Unsupported
from dlbench.results.records import METHOD, Entry, Group, Measured, Metric
from dlbench.specs.options import Value, suggestion
from dlbench.specs.settings import IMPLIED, REPLAYED
from dlbench.system.redaction import ParameterRedactor, describe_variables, scrub


@dataclass(frozen=True, slots=True)
class Case:
    benchmark: str
    parameters: dict[str, Value]
    workload: Workload
    source_digest: str = ""


@dataclass(frozen=True, slots=True)
class PlannedRow:
    entry: Entry
    workload: Workload
    contestant: Contestant
    budget_share: float = 1.0


@dataclass(frozen=True)
class Versus:
    """What is compared, and which of its values is the baseline: by default the first."""

    parameter: str = "framework"
    baseline: str | None = None


@dataclass(frozen=True)
class SamplingLimits:
    budget_s: float  # Sampling time for each row, over all its replicates.
    timeout_s: float | None = None
    replicates: int | None = None
    margin: float = 0.02
    seed: int = 0
    detect: float | None = None  # A fraction. With it, a pilot sets the budget and the replicates.
    start: str | None = None  # `fresh` or `fork`. None leaves it to the kind of workload.
    quiet_wait_s: float = 0.0  # For each group.
    metric: Metric = "wall"
    gate: float | None = None  # A fraction.
    may_differ: bool = False  # The revisions' results.


Runner = Callable[["PlannedGroup", WorkerPool, Observer], Group]


@dataclass(frozen=True, slots=True)
class PlannedGroup:
    id: str
    rows: list[PlannedRow]
    limits: SamplingLimits
    runner: Runner | None = None  # For a script that times itself, and so is not sampled.

    def record(self, rows: list[Measured], elapsed_s: float) -> Group:
        return Group(
            id=self.id,
            budget_s=self.limits.budget_s,
            margin=self.limits.margin,
            elapsed_s=round(elapsed_s, 4),
            rows=rows,
            metric=self.limits.metric,
            gate=self.limits.gate,
            method=METHOD,
            results_may_differ=self.limits.may_differ,
        )


def case_id(benchmark: str, parameters: dict[str, Value]) -> str:
    parts = [f"{key}={value}" for key, value in parameters.items() if IMPLIED.get(key) != value]
    return "/".join([benchmark, *parts])


Member = tuple[Case, Contestant]


def plan_groups(
    cases: Sequence[Case],
    contestants: Sequence[Contestant],
    limits: SamplingLimits,
    versus: Versus | None = None,
    anchor: tuple[str, Value] | None = None,
    runner: Runner | None = None,
) -> list[PlannedGroup]:
    """Arranges the rows in groups. With an `anchor`, each holds every value of that parameter."""
    versus = versus or Versus()
    redactor = ParameterRedactor()  # The workloads keep the real values.
    cases = [replace(case, parameters=redactor.redact(case.parameters)) for case in cases]
    shared_names = (key for key in cases[0].parameters if all(key in c.parameters for c in cases))
    known = ["framework", *shared_names]
    if versus.parameter not in known:
        advice = suggestion(versus.parameter, known)
        raise OptionError("versus", f"this sweep has no parameter {versus.parameter!r}; {advice}")
    if fixing := [who.label for who in contestants if versus.parameter in dict(who.options)]:
        raise OptionError(
            "versus", f"{fixing[0]} has its own {versus.parameter}, which cannot vary"
        )
    by_framework = versus.parameter == "framework"
    if anchor and (
        versus.parameter not in ("framework", anchor[0])
        or all(case.parameters[anchor[0]] != anchor[1] for case in cases)
    ):
        anchor = None
    varied = anchor[0] if anchor else versus.parameter
    groups: dict[str, list[Member]] = {}
    for case in {case_id(case.benchmark, case.parameters): case for case in cases}.values():
        shared = {key: value for key, value in case.parameters.items() if key != varied}
        for contestant in contestants:
            key = shared if by_framework else {**shared, "label": contestant.label}
            groups.setdefault(case_id(case.benchmark, key), []).append((case, contestant))
    return [
        PlannedGroup(
            name, [_row(member, members, versus, anchor) for member in members], limits, runner
        )
        for name, members in groups.items()
    ]


def plan_revisions(
    cases: Sequence[Case],
    contestants: Sequence[Contestant],
    revisions: Sequence[Revision],
    limits: SamplingLimits,
) -> list[PlannedGroup]:
    """Gives each contestant groups of its own, whose rows differ in the revision alone."""
    groups, several = [], len(contestants) > 1
    for who in contestants:
        prefix, suffix = (f"{who.label} at ", f"/label={who.label}") if several else ("", "")
        rivals = [
            replace(who, label=prefix + revision.name, revision=revision) for revision in revisions
        ]
        groups += [
            replace(group, id=group.id + suffix) for group in plan_groups(cases, rivals, limits)
        ]
    return groups


def _row(
    member: Member, members: list[Member], versus: Versus, anchor: tuple[str, Value] | None
) -> PlannedRow:
    case, contestant = member
    if versus.parameter == "framework":
        name = contestant.label
        rivals = {who.label: index for index, (what, who) in enumerate(members) if what is case}
    else:
        name = f"{versus.parameter}={case.parameters[versus.parameter]}"
        rivals = {str(what.parameters[versus.parameter]): i for i, (what, _) in enumerate(members)}
    if versus.baseline is not None and versus.baseline not in rivals:
        raise OptionError(
            "versus",
            f"{versus.parameter}={versus.baseline} is not in the sweep, which has "
            + ", ".join(rivals),
        )
    anchors = (
        index
        for index, (what, who) in enumerate(members)
        if anchor and who is contestant and what.parameters[anchor[0]] == anchor[1]
    )
    entry = Entry(
        benchmark=case.benchmark,
        case=case_id(case.benchmark, case.parameters),
        parameters=case.parameters,
        label=contestant.label,
        framework=contestant.framework,
        where=contestant.where and scrub(contestant.where),
        name=name,
        baseline=rivals[versus.baseline or next(iter(rivals))],
        anchor=next(anchors, None),
        variables=describe_variables(contestant.variables),
        options=dict(contestant.options),
        source_digest=case.source_digest,
        revision=contestant.revision.commit if contestant.revision else "",
    )
    try:
        if entry.options.get("execution") == REPLAYED and not case.workload.kind.replays:
            raise Unsupported(f"{REPLAYED} is for your own models, under `macro` and `explain`")
        workload = case.workload.with_options(entry.options) if entry.options else case.workload
    except Unsupported as error:
        workload = Refused(case.workload.kind, str(error), status="unsupported")
    return PlannedRow(entry, workload, contestant)
