"""From a model and its options to its cases."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from dlbench.cli.measuring_options import SETTINGS
from dlbench.cli.parser import positive
from dlbench.cli.rank_options import Spread
from dlbench.cli.sweeps import Sweeps, combinations, setup_of, with_threads
from dlbench.data import dataset
from dlbench.data.search import find_data
from dlbench.engine.cluster.layout import Layout
from dlbench.engine.model_team import Course, ModelWorkload
from dlbench.engine.parallel_team import ParallelWorkload
from dlbench.engine.plan import Case
from dlbench.engine.team import Workload
from dlbench.engine.unseated import Refused
from dlbench.errors import InputError
from dlbench.frameworks.model import Task
from dlbench.macro.models import MODELS
from dlbench.macro.own_model import load_model
from dlbench.reference.tolerance import MODEL_LIMITS
from dlbench.specs.network import Network
from dlbench.specs.options import Option, Value, choice, integer

SYNTHETIC_EPOCH_SIZE = 2048

MODEL_OPTIONS = [
    Option("batch_size", "N", integer(), "", "samples in a step (default: the model's own)"),
    Option("mode", "train|infer", choice("train", "infer"), "train", "a step, or a forward pass"),
    Option("lr", "X", positive(1e6), "", "the learning rate (default: the model's own)"),
]


class NoData(InputError):
    """The data set is missing or damaged."""


@dataclass(frozen=True)
class Chosen:
    network: Network
    batch_size: int
    cpu_batch_size: int
    parameters: dict[str, Value]  # What identifies it, beside its name.


@dataclass(frozen=True)
class Schooling:
    """What was asked of training. With nothing, the benchmark is of a single step."""

    data: str | None = None
    epochs: int | None = None
    epoch_size: int | None = None  # -1 is the whole data set.
    target_accuracy: float | None = None


def choose_model(name: str) -> Chosen:
    """A built-in model's name, or the path of a Python file."""
    if name in MODELS:
        model, cpu_batch_size = MODELS[name].make(), MODELS[name].cpu_batch_size
        network = model._network._replace(name=name)
        return Chosen(network, model.batch_size, cpu_batch_size or model.batch_size, {})
    model, digest = load_model(Path(name))
    stem = os.fsencode(Path(name).stem).decode(errors="replace")
    network = model._network._replace(name=stem)
    return Chosen(network, model.batch_size, model.batch_size, {"spec": digest})


_synthetic = functools.cache(dataset.synthetic)


@functools.cache
def _find_once(path: Path | None, network: Network) -> tuple[dataset.DataSet | None, list[str]]:
    """A suite's cases share one copy. Where there is none, the last note says why."""
    notes: list[str] = []
    try:
        return find_data(path, network, notes), notes
    except InputError as error:
        return None, [str(error)]


def plan_course(network: Network, asked: Schooling, seed: int, notes: list[str]) -> Course | None:
    size = asked.epoch_size if (asked.epoch_size or 0) > 0 else None
    if asked.data == "synthetic" and asked.target_accuracy:
        raise InputError("--target-accuracy needs real data: name its folder with --data")
    if asked in (Schooling(), Schooling("synthetic")):
        return None
    if asked.data == "synthetic":
        size = size or SYNTHETIC_EPOCH_SIZE
        return Course(_synthetic(network, size, seed), asked.epochs or 1, size)
    path = None if asked.data is None else Path(os.path.expanduser(asked.data))
    data, found = _find_once(path, network)
    if data is None:
        raise NoData(found[-1])
    notes += found
    if asked.target_accuracy and not data.test_samples:
        raise InputError("--target-accuracy needs test data, and this data set has none")
    if size and (short := data.for_epochs_of(size)).test_samples < data.test_samples:
        notes.append(f"each epoch is tested on the first {short.test_samples:,} test samples")
        data = short
    return Course(data, asked.epochs or 1, size or data.train_samples)


def model_cases(
    chosen: Chosen, sweeps: Sweeps, course: Course | None = None, target: float | None = None
) -> list[Case]:
    cases, named = [], bool(sweeps.get("vendor_kernels"))
    taught: dict[str, Value] = {}
    if course:
        taught = {
            "data": course.data.name,
            "epochs": course.epochs,
            "epoch_size": course.epoch_size,
        }
        taught.update({"target_accuracy": target} if target else {})
    for settings in combinations([*MODEL_OPTIONS, *SETTINGS], with_threads(sweeps)):
        if settings["dtype"] not in MODEL_LIMITS:
            raise InputError(f"--dtype: models take {', '.join(MODEL_LIMITS)}, and not float16")
        training = settings["mode"] == "train"
        if not training and (course or "lr" in settings):
            raise InputError("--mode infer does not train, so it takes no --data, --epochs or --lr")
        setup = setup_of(settings)._replace(overlap=True)
        usual = chosen.cpu_batch_size if setup.gpu is None else chosen.batch_size
        size = settings.get("batch_size", usual)
        task = Task(size, training, settings["dtype"], settings.get("execution"))
        workload = ModelWorkload(chosen.network, task, setup, named, settings.get("lr"), course)
        parameters = {**chosen.parameters, "batch_size": size, **taught, **settings}
        cases.append(Case(chosen.network.name, parameters, workload))
    return cases


def cases_without_data(chosen: Chosen, sweeps: Sweeps, asked: Schooling, why: str) -> list[Case]:
    taught = {"epochs": asked.epochs or 1, "epoch_size": asked.epoch_size or -1}
    if "--data synthetic" not in why:
        why += "; name its folder with --data, or use --data synthetic"
    return [
        Case(case.benchmark, {**case.parameters, **taught}, Refused(why, case.workload))
        for case in model_cases(chosen, sweeps)
    ]


def spread_cases(cases: list[Case], spread: Spread) -> list[Case]:
    """Each case, at each count of ranks."""

    def on(layout: Layout | str, workload: Workload) -> Workload:
        if isinstance(layout, str):
            return Refused(layout)
        if isinstance(workload, Refused):
            return Refused(workload.reason, workload.otherwise and on(layout, workload.otherwise))
        assert isinstance(workload, ModelWorkload)
        if not workload.task.training:
            raise InputError("--mode infer exchanges nothing, so it takes no ranks")
        return ParallelWorkload(**vars(workload), layout=layout)

    return [
        Case(case.benchmark, {**case.parameters, **where}, on(layout, case.workload))
        for case in cases
        for where, layout in spread.layouts()
    ]
