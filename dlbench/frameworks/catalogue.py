"""What is known about a framework without importing it."""

import importlib
import os
import pkgutil
from typing import TYPE_CHECKING, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from dlbench.specs.settings import Setup

if TYPE_CHECKING:
    from dlbench.frameworks.collective import Helper, Membership

PythonVersion = Tuple[int, int]


class Recipe(NamedTuple):
    """How `dlbench env create` installs a framework."""

    version: str
    pythons: Sequence[PythonVersion]  # Those that it runs on, best first.
    requirements: Callable[[str, PythonVersion], List[str]]


class Framework(NamedTuple):
    module: str
    recipe: Recipe
    resident_bytes: int  # A worker's rough size after the import, until one has been seen.
    variables: Callable[[Setup], Dict[str, str]] = lambda setup: {}
    position: int = 100  # In the default list of contestants.
    gpu: bool = True
    forks: bool = False  # Whether it works, on all its threads, when forked after its import.
    distributes: bool = False  # Whether its folder has a `collective.py`.
    helpers: Optional[Callable[[List["Membership"]], List["Helper"]]] = None


def find_framework(name: str) -> Framework:
    framework: Framework = importlib.import_module("dlbench.frameworks." + name).FRAMEWORK
    return framework


def framework_names() -> List[str]:
    folders = pkgutil.iter_modules([os.path.dirname(__file__)])
    names = [folder.name for folder in folders if folder.ispkg]
    return sorted(names, key=lambda name: (find_framework(name).position, name))
