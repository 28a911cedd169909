"""What a measuring command offers, so that the command line and a suite can both plan it."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field

from dlbench.cli.parser import Parser
from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import PlannedGroup
from dlbench.errors import InputError
from dlbench.frameworks import plugins
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import Setup
from dlbench.system.cuda import gpu_uuid


@dataclass
class Planning:
    """Where it is lenient, what this machine lacks makes rows `unavailable`, and is no error."""

    lenient: bool = False
    defined: dict[str, Contestant] = field(default_factory=dict)  # A suite's own, by label.
    notes: list[str] = field(default_factory=list)

    def contestants(self, options: argparse.Namespace, with_numpy: bool) -> list[Contestant]:
        if not (self.lenient or vars(options).get("hosts")):
            require_devices(options.device or [])
        if options.framework:
            requests = contestants.parse_requests(options.framework, self.defined)
            return contestants.resolve(requests, self.lenient)
        found, missing = contestants.discover()
        self.notes += [
            f"{name} is not installed; {contestants.how_to_get(name)}"
            for name in missing
            if find_framework(name).usual
        ]
        self.notes += [f"warning: {fault}" for fault in plugins.installed().faults.values()]
        if options.device and "cpu" not in options.device:
            able = [item for item in found if find_framework(item.framework).gpu]
            if not (able or self.lenient):
                raise InputError(
                    f"no framework here runs on a GPU; {contestants.how_to_get('torch')}"
                )
            return able or found
        return found if with_numpy else [c for c in found if c.framework != "numpy"] or found


@dataclass(frozen=True)
class Benchmark:
    parser: Parser
    plan: Callable[[argparse.Namespace, Planning], list[PlannedGroup]]


def require_devices(devices: list[str]) -> None:
    for device in devices:
        if (ordinal := Setup(device).gpu) is not None:
            gpu_uuid(ordinal)
