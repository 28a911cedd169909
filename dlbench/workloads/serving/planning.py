"""What both kinds of contestant share in planning: the load, and the groups' turns."""

import dataclasses
from collections.abc import Sequence

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup
from dlbench.errors import OptionError
from dlbench.options import many
from dlbench.specs.options import Option, Value, integer, positive
from dlbench.specs.serving import Bound, parse_bound
from dlbench.workloads.benchmark import Planning
from dlbench.workloads.measuring_options import MeasuringOptions
from dlbench.workloads.serving.executor import LoadCase, RowState
from dlbench.workloads.serving.lengths import Demand, Lengths
from dlbench.workloads.sweeps import Sweeps, values_of

USUAL_BUDGET_S, _USUAL_REPLICATES, _LEAST_RATE = 10.0, 4, 1e-3


def _rate(text: str) -> Value:
    if (rate := positive(1e6)(text)) < _LEAST_RATE:
        raise ValueError(f"{text} is below {_LEAST_RATE:g} a second")
    return int(rate) if rate.is_integer() else str(rate)


LOADS = [
    Option("rate", "R", _rate, "", "requests a second, with Poisson arrivals"),
    Option("concurrency", "N", integer(1, 10_000), "", "requests at a time (default: 1)"),
]


def limit_option() -> tuple[Bound, ...]:
    about = "find the highest rate within these bounds, as in p99=50ms or ttft_p95=2s,tpot_p95=0.1s"
    return many(parse_bound, "NAME=TIME,...", about, "load")


def demands(sweeps: Sweeps, limit: tuple[Bound, ...]) -> list[tuple[dict[str, Value], Demand]]:
    """Gives each load, with the parameter that names it."""
    rates, concurrencies = (values_of(option, sweeps) for option in LOADS)
    if sum(map(bool, [rates, concurrencies, limit])) > 1:
        raise OptionError(
            "limit" if limit else "rate", "give one of --rate, --concurrency, --limit"
        )
    if limit:
        return [({"limit": ",".join(bound.text for bound in limit)}, Demand(bounds=limit))]
    if rates:
        return [({"rate": rate}, Demand(rate=float(rate))) for rate in rates]
    return [({"concurrency": count}, Demand(concurrency=count)) for count in concurrencies or [1]]


def plan_load(
    cases: Sequence[Case],
    found: Sequence[Contestant],
    options: MeasuringOptions,
    planning: Planning,
) -> list[PlannedGroup]:
    if options.detect:
        raise OptionError("detect", "`serving` has no such option; raise --budget or --replicates")
    replicates = options.replicates or (None if options.fail_on_regression else _USUAL_REPLICATES)
    groups = planning.groups(cases, dataclasses.replace(options, replicates=replicates), found)
    return list(map(_with_shared_lengths, groups))


def _with_shared_lengths(group: PlannedGroup) -> PlannedGroup:
    turns = max(row.workload.sampling.stretches for row in group.rows) or 1
    lengths = Lengths(
        group.limits.budget_s / turns / (group.limits.replicates or _USUAL_REPLICATES)
    )
    rows = [
        dataclasses.replace(
            row, workload=dataclasses.replace(row.workload, lengths=lengths, state=RowState())
        )
        if isinstance(row.workload, LoadCase)
        else row
        for row in group.rows
    ]
    return dataclasses.replace(group, rows=rows)
