"""What a measuring command offers, so that the command line, a suite and Python can plan it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from dlbench.data.dataset import DataSet
from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup, Versus, plan_groups, plan_revisions
from dlbench.engine.revisions import Revision, find_revisions
from dlbench.engine.session import Session
from dlbench.engine.workers.checkouts import Checkouts
from dlbench.engine.workload import Refused
from dlbench.errors import InputError, OptionError
from dlbench.frameworks import plugins
from dlbench.frameworks.catalogue import find_framework
from dlbench.options import Flag, Given, declared_flags, read_values
from dlbench.specs.options import Option, Value
from dlbench.specs.settings import WorkerSetup
from dlbench.system.cuda import gpu_uuid
from dlbench.workloads.measuring_options import MeasuringOptions

Options = TypeVar("Options", bound=MeasuringOptions)


@dataclass
class Planning:
    """Plans groups. If it is lenient, what this machine lacks only makes rows `unavailable`."""

    lenient: bool = False
    defined: dict[str, Contestant] = field(default_factory=dict)  # A suite's own, by label.
    notes: list[str] = field(default_factory=list)
    data_sets: dict[object, DataSet | str] = field(default_factory=dict)  # Or why there is none.
    checkouts: Checkouts = field(default_factory=Checkouts)
    say: Callable[[str], None] = lambda message: None  # For what cannot wait, as notes do.

    def groups(
        self,
        cases: Sequence[Case],
        options: MeasuringOptions,
        found: Sequence[Contestant] = (),
        anchor: tuple[str, Value] | None = None,
        usual_budget_s: float | None = None,
        near: Path | None = None,
    ) -> list[PlannedGroup]:
        """Plans the cases for the contestants that were `found`, or else for those named.

        `near` is the user's file, if there is one.
        """
        versus = options.versus or Versus(options.usual_versus)
        limits, found = options.limits(usual_budget_s), found or self.contestants(options)
        if revisions := self.revisions(options, near):
            groups = plan_revisions(list(map(self._for_revisions, cases)), found, revisions, limits)
        else:
            groups = plan_groups(cases, found, limits, versus, anchor)
        if limits.gate is not None and not self.lenient and len(groups[0].rows) == 1:
            advice = "name two, as in --revision main,."
            raise OptionError("fail_on_regression", f"one contestant has no baseline; {advice}")
        if limits.metric == "device" and not all(case.workload.has_device_time() for case in cases):
            raise OptionError(
                "metric", "device time needs --device cuda:N, and no ranks, transfer or data set"
            )
        for row in (row for group in groups if not self.lenient for row in group.rows):
            if isinstance(row.workload, Refused) and row.workload.status != "crash":
                raise OptionError("framework", f"{row.entry.label}: {row.workload.reason}")
        return groups

    def revisions(self, options: MeasuringOptions, near: Path | None) -> list[Revision]:
        names = options.revision_names()
        return find_revisions(names, options.build, near) if names else []

    def _for_revisions(self, case: Case) -> Case:
        if (kind := case.workload.kind).takes_revisions:
            return case
        cause = "only `micro`, `pytest` and your own model can import from a revision"
        if not self.lenient:
            raise OptionError("revision", cause)
        return replace(case, workload=Refused(kind, cause, status="unsupported"))

    def contestants(self, options: MeasuringOptions, with_numpy: bool = False) -> list[Contestant]:
        devices = options.sweeps.get("device", ())
        if not (self.lenient or options.uses_other_hosts):
            require_devices(devices)
        if options.framework:
            wanted = contestants.parse_contestants(options.framework, self.defined)
            return contestants.resolve(wanted, self.lenient)
        found, missing = contestants.discover()
        found = [item for item in found if not find_framework(item.framework).on_request]
        self.notes += [
            f"{name} is not installed; {contestants.how_to_get(name)}"
            for name in missing
            if find_framework(name).usual
        ]
        self.notes += [f"warning: {fault}" for fault in plugins.installed().faults.values()]
        if devices and "cpu" not in devices:
            able = [item for item in found if find_framework(item.framework).gpu]
            if not (able or self.lenient):
                raise InputError(
                    f"no framework here runs on a GPU; {contestants.how_to_get('torch')}"
                )
            return able or found
        return found if with_numpy else [c for c in found if c.framework != "numpy"] or found


@dataclass(frozen=True)
class Benchmark(Generic[Options]):
    command: tuple[str, str]  # As in `micro gemm`.
    description: str
    swept: Mapping[str, Sequence[Option]]  # The cases' parameters, by their section of --help.
    options: type[Options]
    plan: Callable[[Options, Planning], list[PlannedGroup]]

    @functools.cached_property
    def flags(self) -> dict[str, Flag]:
        swept = {
            name: Flag(
                parse, metavar, about + (f" (default: {usual})" if usual else ""), section, "list"
            )
            for section, options in self.swept.items()
            for name, metavar, parse, usual, about, _ in options
        }
        return {**swept, **declared_flags(self.options)}

    def read(self, given: Mapping[str, Given]) -> Options:
        """Parses the user's options. Raises OptionError."""
        values = read_values(self.flags, given)
        names = [option.name for options in self.swept.values() for option in options]
        sweeps = {name: values.pop(name) for name in names if name in values}
        return self.options(sweeps=sweeps, **values)

    def session(self, options: Options, say: Callable[[str], None]) -> Session:
        groups = self.plan(options, planning := Planning(say=say))
        stem = groups[0].rows[0].entry.benchmark.rpartition("/")[2]
        output, notes, retry = options.output, planning.notes, options.retry_failed
        return Session(
            groups, stem, output, options.resume, notes, groups, retry, planning.checkouts
        )


def require_devices(devices: Sequence[str]) -> None:
    for device in devices:
        if (ordinal := WorkerSetup(device).gpu) is not None:
            gpu_uuid(ordinal)
