"""What is known about a framework without importing it."""

import importlib
import os
import pkgutil
from typing import (
    TYPE_CHECKING,
    Callable,
    Dict,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
)

from dlbench.frameworks import plugins
from dlbench.specs.settings import WorkerSetup

if TYPE_CHECKING:
    from dlbench.frameworks.collective import Helper, Membership
    from dlbench.frameworks.model import Task
    from dlbench.specs.network import Network

PythonVersion = Tuple[int, int]


class Recipe(NamedTuple):
    """How `dlbench env create` installs a framework."""

    version: str
    pythons: Sequence[PythonVersion]  # Those that it runs on, best first.
    requirements: Callable[[str, PythonVersion], List[str]]  # For pip, given both versions.
    programs: Mapping[str, str] = {}  # That it needs on the PATH, and how to get each.
    conda: Sequence[str] = ()  # With any, micromamba makes the environment.
    conda_build: str = ""  # Installed last, without what it asks for. `{}` is the version.
    links: Mapping[str, str] = {}  # Further names for libraries, which workers then search.


class OwnInstall(NamedTuple):
    """A framework that no registry has, and that dlbench's own interpreter loads from a folder."""

    # Given the user's word and a PATH of its own, if any. Raises InputError.
    find: Callable[[Optional[str], Optional[str]], str]
    variable: str  # That names the folder to a worker.


class ModelConventions(NamedTuple):
    """How a framework runs a model, which its kernels must follow to explain the step."""

    layout: str
    execution: Callable[["Network", "Task", WorkerSetup], str]  # Unless the task names one.
    eager_update: bool = True  # The optimiser runs outside any graph.
    fused_bias: bool = False  # A layer adds its bias in passing, far cheaper than a kernel could.
    nchw_if_preferred: bool = False  # `layout` yields to `layouts.prefers_nchw`.


class Framework(NamedTuple):
    module: str
    recipe: Recipe
    resident_bytes: int  # A worker's rough size after the import, until one has been seen.
    variables: Callable[[WorkerSetup], Dict[str, str]] = lambda setup: {}
    position: int = 100  # In the default list of contestants.
    gpu: bool = True
    usual: bool = False  # If so, a run that lacks it says how to get it.
    forks: bool = False  # Whether it works, on all its threads, when forked after its import.
    distributes: bool = False  # Whether its folder has a `collective.py`.
    helpers: Optional[Callable[[List["Membership"]], List["Helper"]]] = None
    habits: Optional[ModelConventions] = None  # With them, it has every kernel that a model needs.
    on_request: bool = False  # For dlbench's own kernels and models, it runs only when named.
    needless: Sequence[str] = ()  # Slow modules that it imports if it can, and dlbench never calls.
    own_install: Optional[OwnInstall] = None  # With it, the recipe is not used.


def find_framework(name: str) -> Framework:
    plugins.installed()
    framework: Framework = importlib.import_module("dlbench.frameworks." + name).FRAMEWORK
    return framework


def framework_names() -> List[str]:
    folders = pkgutil.iter_modules([os.path.dirname(__file__)])
    names = [folder.name for folder in folders if folder.ispkg and folder.name[0] != "_"]
    names += plugins.installed().folders
    return sorted(names, key=lambda name: (find_framework(name).position, name))
