"""Frameworks from other packages. Each one's folder is loaded as if it lay beside ours."""

import functools
import importlib.util
import json
import os
import re
import sys
from typing import Dict, NamedTuple

VARIABLE = "DLBENCH_PLUGIN"  # Tells a worker, whose interpreter need not have the package.
_GROUP = "dlbench.frameworks"


class Plugins(NamedTuple):
    folders: Dict[str, str]
    faults: Dict[str, str]


def _mount(name: str, folder: str) -> None:
    spec = importlib.util.spec_from_file_location(
        f"{_GROUP}.{name}", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, "FRAMEWORK"):
        raise ImportError(f"{spec.origin} defines no FRAMEWORK")


def mount_in_worker() -> None:
    if VARIABLE in os.environ:
        _mount(*json.loads(os.environ[VARIABLE]))


def _folder(name: str, package: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise ImportError("its name must be of lower-case letters, digits and underscores")
    if f"{_GROUP}.{name}" in sys.modules or importlib.util.find_spec(f"{_GROUP}.{name}"):
        raise ImportError("its name is taken")
    spec = importlib.util.find_spec(package)
    if not (spec and spec.submodule_search_locations):
        raise ImportError(f"{package} is not an installed package")
    return os.path.abspath(next(iter(spec.submodule_search_locations)))


@functools.lru_cache(maxsize=None)
def installed() -> Plugins:
    """Loads them. One that is broken costs no other."""
    from importlib.metadata import entry_points

    found = Plugins({}, {})
    for entry in entry_points(group=_GROUP):
        try:
            folder = _folder(entry.name, entry.value)
            _mount(entry.name, folder)
            found.folders[entry.name] = folder
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
            found.faults[entry.name] = (
                f"the plug-in {entry.name} ({entry.value}) is broken: {cause}"
            )
    return found
