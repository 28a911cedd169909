"""The workers that load a user's model, and the contestant whose worker makes its reference."""

import dataclasses
import functools
import os
from collections.abc import Sequence

from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant, Wanted
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.system import interpreters
from dlbench.workloads.module.sources.source import ModelSource

_SLOW_IMPORTS = {"hub": ("dlbench.worker.modules.hub",), "keras": ("keras",)}


def for_source(key: WorkerKey, source: ModelSource, owner: str) -> WorkerKey:
    """Gives a worker what it needs to load that model."""
    who, setup = key.contestant, key.setup
    if who.framework not in source.frameworks:
        return dataclasses.replace(key, owner=owner)
    if source.form == "keras":  # It reads these on import, and would write settings to its home.
        settings = {"BACKEND": who.framework, "TORCH_DEVICE": setup.device, "HOME": os.devnull}
        added = ((f"KERAS_{name}", value) for name, value in settings.items())
        who = dataclasses.replace(who, variables=(*who.variables, *added))
        setup = setup._replace(overlap=True)
    imports = _SLOW_IMPORTS.get(source.form, ())
    return dataclasses.replace(key, contestant=who, setup=setup, owner=owner, imports=imports)


@functools.cache
def _lacks(who: Contestant, package: str) -> bool:
    return not interpreters.inspect(who.python, package, variables=dict(who.variables))[1]


def require_package(source: ModelSource, who: Contestant) -> None:
    if source.package and who.framework in source.frameworks and _lacks(who, source.package):
        advice = f"run `{who.python} -m pip install {source.package}`"
        raise Failure("unavailable", f"{source.package} is not installed; {advice}")


def _one_of(framework: str, named: Sequence[Contestant]) -> Contestant:
    """The usual interpreter, unless only others are named: the model may need their packages."""
    candidates = [who for who in named if who.framework == framework and not who.missing]
    if candidates:
        return next((who for who in candidates if not who.where), candidates[0])
    return contestants.resolve([Wanted(framework, framework, None)], lenient=True)[0]


def find_maker(
    frameworks: Sequence[str], source: ModelSource, named: Sequence[Contestant], making: str
) -> Contestant:
    """Finds the first of those frameworks that can load the model."""
    failures = []
    for framework in frameworks:
        try:
            if (who := _one_of(framework, named)).missing:
                raise Failure("unavailable", f"{making} needs {framework}: {who.missing}")
            require_package(source, who)
            return who
        except Failure as failure:
            failures.append(failure)
    raise failures[0]
