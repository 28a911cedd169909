"""`dlbench macro MODEL`."""

import functools

from dlbench.engine.cluster.jobs import current_job
from dlbench.engine.plan import PlannedGroup
from dlbench.errors import OptionError
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.measuring_options import SETTINGS
from dlbench.workloads.model.built_in import MODELS
from dlbench.workloads.model.cases import (
    MODEL_OPTIONS,
    NoData,
    TrainingOptions,
    cases_on_ranks,
    cases_without_data,
    choose_model,
    is_model,
    model_cases,
    plan_training,
)
from dlbench.workloads.ranks import RankSweep

NAMES = {name: model.summary for name, model in MODELS.items()}
_BUDGET_WITH_RANKS_S = 0.9  # Three replicates, since each costs an import for every rank.


def find(name: str) -> Benchmark[TrainingOptions] | None:
    return benchmark(name) if is_model(name) else None


def benchmark(name: str) -> Benchmark[TrainingOptions]:
    about = "Time one step on synthetic data or, with --data or --epochs, a whole training run."
    swept, plan = {"cases": MODEL_OPTIONS, "settings": SETTINGS}, functools.partial(_plan, name)
    return Benchmark(("macro", name), about, swept, TrainingOptions, plan)


def with_ranks(options: TrainingOptions, lenient: bool) -> tuple[TrainingOptions, RankSweep | None]:
    """A launcher's job gives ranks to training, and not to inference."""
    from_job = current_job() and "infer" not in options.sweeps.get("mode", ())
    if not (options.ranks or options.hosts or options.gpus or from_job):
        return options, None
    if options.versus and options.versus.parameter == "ranks":
        raise OptionError("versus", "the batch grows with the ranks; read the scaling column")
    return options.on_ranks(1, lenient)


def _plan(name: str, options: TrainingOptions, planning: Planning) -> list[PlannedGroup]:
    model, (options, ranks) = choose_model(name), with_ranks(options, planning.lenient)
    found, training = planning.contestants(options), None
    try:
        training = plan_training(model.network, options, planning)
    except NoData as error:
        if not planning.lenient:
            raise
        cases = cases_without_data(model, options, str(error))
    else:
        cases = model_cases(model, options.sweeps, training, options.target_accuracy)
    if training and options.detect:
        raise OptionError("detect", "it cannot size a training run; repeat it with --replicates")
    if ranks is None:
        return planning.groups(cases, options, found)
    cases, anchor = cases_on_ranks(cases, ranks), ("ranks", min(ranks.counts))
    return planning.groups(cases, options, found, anchor, _BUDGET_WITH_RANKS_S)
