"""From a model and its options to its cases."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from dlbench.checking.tolerances import MODEL_LIMITS
from dlbench.data import dataset
from dlbench.data.search import find_data
from dlbench.engine.plan import Case
from dlbench.engine.workers.key import Layout
from dlbench.engine.workload import Refused, Workload
from dlbench.errors import InputError, OptionError
from dlbench.frameworks.model import Task
from dlbench.options import one
from dlbench.specs.network import Network
from dlbench.specs.options import Option, Value, integer, one_of, positive
from dlbench.workloads.benchmark import Planning
from dlbench.workloads.measuring_options import SETTINGS
from dlbench.workloads.model.built_in import MODELS
from dlbench.workloads.model.data_parallel import DataParallelWorkload
from dlbench.workloads.model.model_file import load_model
from dlbench.workloads.model.workload import DTYPES_OF_MODELS, ModelWorkload, TrainingPlan
from dlbench.workloads.python_files import stem_of
from dlbench.workloads.ranks import RankOptions, RankSweep
from dlbench.workloads.sweeps import Sweeps, combinations, require_few, setup_of, with_threads

SYNTHETIC_EPOCH_SIZE = 2048

MODEL_OPTIONS = [
    Option("batch_size", "N", integer(), "", "samples in a step (default: the model's own)"),
    one_of("mode", "train|infer", "a step, or a forward pass"),
    Option("lr", "X", positive(1e6), "", "the learning rate (default: the model's own)"),
]


class NoData(InputError):
    """The data set is missing or damaged."""


@dataclass(frozen=True)
class NamedModel:
    network: Network
    batch_size: int
    cpu_batch_size: int
    parameters: dict[str, Value]  # What identifies it, beside its name.


def _accuracy(text: str) -> float:
    if text.endswith("%"):
        return positive(100)(text[:-1]) / 100
    if (number := positive(100)(text)) > 1:
        raise ValueError(f"{text} is above 1; write {number / 100:g} or {text}%")
    return number


def _epoch_size(text: str) -> int:
    return -1 if text == "-1" else integer()(text)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(RankOptions):
    """The options of training on data. With none of them, a single step is timed."""

    usual_budget_s = 3.0
    usual_ranks = "--batch-size is that of each"

    data: str | None = one(
        str, "synthetic|DIR", "the data set (default: under ~/data)", "training", is_path=True
    )
    epochs: int | None = one(integer(), "N", "(default with --data: 1)", "training")
    epoch_size: int | None = one(_epoch_size, "N", "samples in an epoch (default: all)", "training")
    target_accuracy: float | None = one(
        _accuracy, "X", "report the time to reach it, as in 0.8 or 80%", "training"
    )


def is_model(name: str) -> bool:
    return name in MODELS or name.lower().endswith(".py")


def choose_model(name: str) -> NamedModel:
    """A built-in model's name, or the path of a Python file."""
    if name in MODELS:
        model, cpu_batch_size = MODELS[name].make(), MODELS[name].cpu_batch_size
        network = model._network._replace(name=name)
        return NamedModel(network, model.batch_size, cpu_batch_size or model.batch_size, {})
    model, digest = load_model(Path(name))
    stem = stem_of(Path(name))
    network = model._network._replace(name=stem)
    return NamedModel(network, model.batch_size, model.batch_size, {"spec": digest})


def plan_training(
    network: Network, asked: TrainingOptions, planning: Planning
) -> TrainingPlan | None:
    size, epochs = asked.epoch_size if (asked.epoch_size or 0) > 0 else None, asked.epochs or 1
    synthetic, held = asked.data == "synthetic", planning.data_sets
    if synthetic and asked.target_accuracy:
        raise OptionError("target_accuracy", "it needs real data: name its folder with --data")
    if not (asked.epochs or asked.epoch_size or asked.target_accuracy) and asked.data in (
        None,
        "synthetic",
    ):
        return None
    size = size or (SYNTHETIC_EPOCH_SIZE if synthetic else None)
    if (key := (asked.data, network, synthetic and size)) not in held:  # A suite's cases share it.
        path = None if asked.data is None else Path(os.path.expanduser(asked.data))
        try:
            if synthetic and size:
                held[key] = dataset.synthetic(network, size, asked.seed or 0)
            else:
                held[key] = find_data(path, network, notes := list[str]())
                planning.notes += notes
        except InputError as error:
            held[key] = str(error)
    if isinstance(data := held[key], str):
        raise NoData(data)
    if asked.target_accuracy and not data.test_samples:
        raise OptionError("target_accuracy", "it needs test data, and this data set has none")
    if (
        size
        and not synthetic
        and (short := data.for_epochs_of(size)).test_samples < data.test_samples
    ):
        planning.notes.append(
            f"each epoch is tested on the first {short.test_samples:,} test samples"
        )
        data = short
    return TrainingPlan(data, epochs, size or data.train_samples)


def model_cases(
    model: NamedModel, sweeps: Sweeps, plan: TrainingPlan | None = None, target: float | None = None
) -> list[Case]:
    cases, named = [], bool(sweeps.get("vendor_kernels"))
    trained: dict[str, Value] = {}
    if plan:
        trained = {"data": plan.data.name, "epochs": plan.epochs, "epoch_size": plan.epoch_size}
        trained.update({"target_accuracy": target} if target else {})
    for settings in combinations([*MODEL_OPTIONS, *SETTINGS], with_threads(sweeps)):
        if settings["dtype"] not in MODEL_LIMITS:
            raise OptionError("dtype", DTYPES_OF_MODELS)
        training = settings["mode"] == "train"
        if not training and (plan or "lr" in settings):
            raise OptionError(
                "mode", "infer does not train, so it takes no --data, --epochs or --lr"
            )
        setup = setup_of(settings)._replace(overlap=True)
        usual = model.cpu_batch_size if setup.gpu is None else model.batch_size
        size = settings.get("batch_size", usual)
        task = Task(size, training, settings["dtype"], settings.get("execution"))
        workload = ModelWorkload(model.network, task, setup, named, settings.get("lr"), plan)
        parameters = {**model.parameters, "batch_size": size, **trained, **settings}
        cases.append(Case(model.network.name, parameters, workload))
    return cases


def cases_without_data(model: NamedModel, asked: TrainingOptions, why: str) -> list[Case]:
    trained = {"epochs": asked.epochs or 1, "epoch_size": asked.epoch_size or -1}
    if "--data synthetic" not in why:
        why += "; name its folder with --data, or use --data synthetic"
    return [
        Case(
            case.benchmark,
            {**case.parameters, **trained},
            Refused(ModelWorkload.kind, why, case.workload),
        )
        for case in model_cases(model, asked.sweeps)
    ]


def cases_on_ranks(cases: list[Case], ranks: RankSweep) -> list[Case]:
    """Repeats each case at each count of ranks."""
    require_few(len(cases) * len(ranks.counts))

    def on(layout: Layout | str, workload: Workload) -> Workload:
        if isinstance(layout, str):
            return Refused(workload.kind, layout)
        if isinstance(workload, Refused):
            return replace(
                workload, otherwise=workload.otherwise and on(layout, workload.otherwise)
            )
        assert isinstance(workload, ModelWorkload)
        if not workload.task.training:
            raise OptionError("mode", "infer exchanges nothing, so it takes no ranks")
        return DataParallelWorkload(**vars(workload), layout=layout)

    return [
        Case(case.benchmark, {**case.parameters, **where}, on(layout, case.workload))
        for case in cases
        for where, layout in ranks.layouts()
    ]
