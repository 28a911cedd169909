"""From a config's experiments to groups: one for its frameworks, and one for each tool script."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from dlbench.engine.cluster.jobs import current_job
from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup, plan_groups
from dlbench.engine.workload import Refused, Workload
from dlbench.errors import InputError
from dlbench.options import Given
from dlbench.specs.options import Value, suggestion
from dlbench.specs.settings import WorkerSetup
from dlbench.suites.config_file import Config, Experiment
from dlbench.suites.items import GivenOptions, Item, layered
from dlbench.workloads.benchmark import Planning
from dlbench.workloads.measuring_options import SETTINGS
from dlbench.workloads.model import benchmark as macro
from dlbench.workloads.model.built_in import MODELS
from dlbench.workloads.model.cases import MODEL_OPTIONS, TrainingOptions
from dlbench.workloads.model.workload import ModelWorkload
from dlbench.workloads.sweeps import combinations, with_threads
from dlbench.workloads.tool import scripts
from dlbench.workloads.tool.runner import run_tool
from dlbench.workloads.tool.workload import ToolWorkload

_SWEPT = [option for option in [*MODEL_OPTIONS, *SETTINGS] if option.name != "mode"]


@dataclass(frozen=True)
class _Placement:
    """Says where a row runs, once the command line has had its say."""

    gpus: tuple[int, ...]
    ranks: int
    host_file: str | None
    problem: str | None


class ConfigPlan:
    def __init__(
        self, config: Config, path: Path, overrides: GivenOptions, pythons: dict[str, str]
    ) -> None:
        self._config, self._path, self._overrides = config, path, dict(overrides)
        self._scripts: list[Contestant] = []
        self.defined: dict[str, Contestant] = {}
        self.notes: list[str] = []
        self.frameworks = self._sort_tools(self._overrides.pop("framework", None), pythons)
        if self._scripts and self._overrides.keys() & {"ranks", "gpus"}:
            self.notes.append("warning: tool scripts keep their rows' own device ids and counts")
        self.items = [self._item(experiment) for experiment in config.experiments]

    def _sort_tools(self, named: Given | None, pythons: dict[str, str]) -> list[str]:
        """Sets the scripts apart, and returns the others as --framework takes them."""
        names = ",".join(named.texts).split(",") if named else self._config.tools
        if not (names := [name.strip() for name in names if name.strip()]):
            line = self._config.lines.get("tools", 1)
            raise InputError(
                f"{self._path}:{line}: no tool is named; add `tools: torch,tensorflow`"
            )
        frameworks = []
        for name in names:
            if script := scripts.find_script(name, pythons):
                self._scripts += [script] if script not in self._scripts else []
            elif named:
                frameworks.append(name)
            else:
                contestant = scripts.find_framework_for(name)
                self.defined[contestant.label] = contestant
        if "torch" in self.defined:
            self.notes.append("torch runs as PyTorch; for Torch7, name the tool torch7")
        return frameworks or list(self.defined)

    def _item(self, row: Experiment) -> Item:
        told: dict[str, object] = {
            "batch_size": row.batch_size,
            "epochs": row.epochs,
            "epoch_size": row.epoch_size,
            "lr": row.lr,
            "device": f"cuda:{row.gpus[0]}" if row.gpus else "cpu",
        }
        if (where := self._placement(row)).ranks > 1 and not where.problem:
            told.update(ranks=where.ranks, gpus=",".join(map(str, where.gpus)))
            del told["device"]
            if where.ranks > len(where.gpus) and not current_job():
                told["hosts"] = where.host_file
        elif current_job():
            told["ranks"] = 1
        if "gpus" in self._overrides:
            told.pop("device", None)
        if not row.gpus:
            told["threads"] = row.count if row.count > 1 else self._config.cpu_count or 1

        def place() -> str:
            return f"{self._path}:{row.line}"

        # A row on one device needs no other host.
        unused = (
            ["hosts"]
            if where.ranks <= max(1, len(where.gpus)) and "ranks" not in self._overrides
            else []
        )
        overrides = {key: value for key, value in self._overrides.items() if key not in unused}
        given = {key: Given([str(value)], place) for key, value in told.items()}
        given.update({"framework": Given(self.frameworks)} if self.frameworks else {})
        return Item(macro.benchmark(row.network.lower()), layered(given, overrides), place)

    def _placement(self, row: Experiment) -> _Placement:
        if "device" in self._overrides or not row.gpus:
            return _Placement((), 1, None, None)
        each, problem = len(row.gpus), None
        hosts = self._config.host_file and os.path.expanduser(self._config.host_file)
        if named := self._overrides.get("hosts"):
            hosts = os.path.abspath(named.texts[-1])
        in_job = current_job() is not None
        ids = ",".join(map(str, row.gpus))
        if len(set(row.gpus)) < each:
            problem = f"the device ids {ids} name a GPU twice"
        elif row.count % each or (row.count > each and not (hosts or in_job)):
            shared = "among its hosts" if hosts else "and there is no host file"
            problem = (
                f"the device ids {ids} are {each} GPUs, but the count is {row.count}, {shared}"
            )
        problem = problem and f"{self._path}:{row.line}: {problem}; correct one of them"
        if (
            not (problem or named or in_job)
            and hosts
            and row.count > each
            and not os.path.isfile(hosts)
        ):
            line = self._config.lines["host_file"]
            problem = f"{self._path}:{line}: the host file {hosts} is not here"
            problem += "; --hosts names another, and --device runs on one device"
        return _Placement(row.gpus, row.count, hosts, problem)

    def plan(self, index: int, options: TrainingOptions, planning: Planning) -> list[PlannedGroup]:
        row, item = self._config.experiments[index], self.items[index]
        where, groups = self._placement(row), []
        if self.frameworks and (problem := self._problem(row, item) or where.problem):
            refused = Refused(ModelWorkload.kind, problem)
            cases = [
                Case(row.network.lower(), parameters, refused)
                for parameters in _parameters(where, options)
            ]
            groups = plan_groups(cases, planning.contestants(options), options.limits())
        elif self.frameworks:
            groups = item.benchmark.plan(options, planning)
            options = macro.with_ranks(options, lenient=True)[0]
        for script in self._scripts:
            cases = [
                _tool_case(row, where, parameters) for parameters in _parameters(where, options)
            ]
            for group in plan_groups(cases, [script], options.limits(), runner=run_tool):
                groups.append(replace(group, id=f"{group.id}/label={script.label}"))
        if where.problem:
            self.notes.append(f"warning: {where.problem}")
        return list(map(self._labelled, groups))

    def _problem(self, row: Experiment, item: Item) -> str | None:
        """Why no framework can build the row's network."""
        if (name := row.network.lower()) not in MODELS:
            return f"{item.place()}: no network is called {name!r}; {suggestion(name, [*MODELS])}"
        if (kind := scripts.KINDS.get(name, row.kind.lower())) != row.kind.lower():
            return f"{item.place()}: {name} is of the type {kind}, and not {row.kind}"
        return None

    def _labelled(self, group: PlannedGroup) -> PlannedGroup:
        labels = self._config.labels
        rows = [
            replace(r, entry=msgspec.structs.replace(r.entry, labels=labels)) for r in group.rows
        ]
        return replace(group, rows=rows)


def _parameters(where: _Placement, options: TrainingOptions) -> list[dict[str, Value]]:
    trained = {"epochs": options.epochs or 1, "epoch_size": options.epoch_size or -1}
    spread: dict[str, Value] = {}
    if where.ranks > 1 or len(where.gpus) > 1:
        spread = {"ranks": where.ranks, "gpus": "+".join(map(str, where.gpus))}
    kept = ("batch_size", "lr", "device", "threads")
    return [
        {**{key: point[key] for key in kept}, **trained, **spread}
        for point in combinations(_SWEPT, with_threads(options.sweeps))
    ]


def _tool_case(row: Experiment, where: _Placement, parameters: dict[str, Value]) -> Case:
    gpu = WorkerSetup(str(parameters["device"])).gpu
    gpus = where.gpus or (() if gpu is None else (gpu,))
    network = row.network.lower() if row.network.lower() in scripts.KINDS else row.network
    workload: Workload = ToolWorkload(
        net_type=row.kind.lower(),
        network=network,
        batch_size=int(parameters["batch_size"]),
        lr=float(parameters["lr"]),
        epochs=int(parameters["epochs"]),
        epoch_size=int(parameters["epoch_size"]),
        gpus=gpus,
        count=where.ranks if gpus else int(parameters["threads"]),
        host_file=where.host_file,
    )
    workload = Refused(workload.kind, where.problem) if where.problem else workload
    return Case(network, {**parameters, "run_by": "script"}, workload)
