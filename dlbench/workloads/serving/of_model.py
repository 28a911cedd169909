"""`dlbench serving SOURCE`."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup
from dlbench.engine.workload import Refused, Workload
from dlbench.errors import OptionError
from dlbench.specs.options import Option, integer
from dlbench.specs.serving import Bound
from dlbench.system.limits import default_threads
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.module.benchmark import MODEL_SETTINGS, SIZES, ModuleOptions, model_cases
from dlbench.workloads.module.sources import is_source
from dlbench.workloads.module.workload import ModuleWorkload
from dlbench.workloads.serving.instances import PoolWorkload
from dlbench.workloads.serving.lengths import Demand
from dlbench.workloads.serving.planning import (
    LOADS,
    USUAL_BUDGET_S,
    demands,
    limit_option,
    plan_load,
)
from dlbench.workloads.sweeps import require_few, values_of

NAMES: dict[str, str] = {}
_POOL = [
    Option("instances", "N", integer(1, 64), "1", "workers, each on processors of its own"),
    Option("batch_size", "N", integer(1, 1024), "1", "the most requests that one takes at once"),
]
_THREADS = "of each instance (default: all cores but one, which sends the load, shared among them)"


@dataclass(frozen=True, kw_only=True)
class PoolOptions(ModuleOptions):
    usual_budget_s = USUAL_BUDGET_S

    limit: tuple[Bound, ...] = limit_option()
    save: Path | None = None


def find(name: str) -> Benchmark[PoolOptions] | None:
    if not is_source(name):
        return None
    settings = [
        own._replace(help=_THREADS) if own.name == "threads" else own for own in MODEL_SETTINGS
    ]
    swept = {"load": LOADS, "cases": [*_POOL, SIZES[1]], "settings": settings}
    about = "Serve your own model from a pool of workers, and find how much load it can take."
    return Benchmark(("serving", name), about, swept, PoolOptions, functools.partial(_plan, name))


def _of_one_request(
    name: str, options: PoolOptions, planning: Planning
) -> tuple[list[Case], Sequence[Contestant], Path | None]:
    """Plans the model for one sample, or else for the batch that its file is fixed at."""
    own = {option.name for option in [*LOADS, *_POOL]}
    sweeps = {key: values for key, values in options.sweeps.items() if key not in own}
    cores = (default_threads() - 1) // max(values_of(_POOL[0], options.sweeps))
    sweeps = {"threads": [max(1, cores)], **sweeps}
    try:
        single = dataclasses.replace(options, sweeps={**sweeps, "batch_size": [1]})
        return model_cases(name, False, single, planning)
    except OptionError as error:
        if error.option != "batch_size" or set(options.sweeps.get("batch_size", ())) - {1}:
            raise
    return model_cases(name, False, dataclasses.replace(options, sweeps=sweeps), planning)


def _workload(model: Workload, demand: Demand, pool: tuple[int, int], batches: bool) -> Workload:
    if not isinstance(model, ModuleWorkload):
        assert isinstance(model, Refused)
        return dataclasses.replace(model, kind=PoolWorkload.kind)
    model = dataclasses.replace(model, job=model.job._replace(is_batched=batches))
    return PoolWorkload(demand=demand, model=model, instances=pool[0], batch_size=pool[1])


def _plan(name: str, options: PoolOptions, planning: Planning) -> list[PlannedGroup]:
    if streamed := [bound.name for bound in options.limit if bound.measure != "latency"]:
        raise OptionError("limit", f"{streamed[0]} is for a server that streams tokens")
    loads = demands(options.sweeps, options.limit)
    pools = list(itertools.product(*(values_of(option, options.sweeps) for option in _POOL)))
    models, found, _ = _of_one_request(name, options, planning)
    require_few(len(models) * len(pools) * len(loads))
    batches, cases = any(size > 1 for _, size in pools), []
    for model, (instances, size), (load, demand) in itertools.product(models, pools, loads):
        parameters = {**load, "instances": instances, **model.parameters, "batch_size": size}
        parameters.pop("mode", None)
        workload = _workload(model.workload, demand, (instances, size), batches)
        cases.append(Case(model.benchmark, parameters, workload, model.source_digest))
    return plan_load(cases, found, options, planning)
