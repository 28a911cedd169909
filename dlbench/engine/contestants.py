"""From `[LABEL=]NAME[@WHERE]` to a framework in an interpreter. Nothing is installed here."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.errors import InputError
from dlbench.frameworks.catalogue import find_framework, framework_names
from dlbench.specs.options import suggestion
from dlbench.system import environments, interpreters

_ALIASES = {"pytorch": "torch", "tf": "tensorflow"}


@dataclass(frozen=True)
class Request:
    label: str
    framework: str
    where: str | None


@dataclass(frozen=True)
class Contestant(Request):
    python: str


def known_framework(text: str) -> str:
    name = _ALIASES.get(text.lower(), text.lower())
    if name not in framework_names():
        raise InputError(f"{text!r} is not a framework; {suggestion(name, framework_names())}")
    return name


def parse_requests(texts: Sequence[str]) -> list[Request]:
    parsed = []
    for item in (item.strip() for text in texts for item in text.split(",") if item.strip()):
        head, at, where = item.partition("@")
        label, equals, name = (part.strip() for part in head.rpartition("="))
        if (equals and not label) or (at and not where) or not item.isprintable():
            raise InputError(f"--framework: {item!r} is not of the form [LABEL=]NAME[@WHERE]")
        parsed.append((label, known_framework(name), where.strip() or None))
    if not parsed:
        raise InputError("--framework: no framework given")
    unlabelled = Counter(name for label, name, _ in parsed if not label)
    requests = []
    for label, name, place in parsed:
        # A path is long, so it joins the label only where the name alone would be ambiguous.
        telling = place and (environments.is_version(place) or unlabelled[name] > 1)
        requests.append(Request(label or (f"{name}@{place}" if telling else name), name, place))
    label, count = Counter(request.label for request in requests).most_common(1)[0]
    if count > 1:
        raise InputError(f"--framework: {label!r} comes twice; label each, as in a=torch,b=torch")
    return requests


def how_to_get(framework: str, version: str | None = None) -> str:
    return f"run `dlbench env create {framework}{'==' + version if version else ''}`"


def _own_frameworks() -> set[str]:
    modules = {find_framework(name).module: name for name in framework_names()}
    return {modules[module] for module in interpreters.inspect(sys.executable, *modules)[1]}


def _default_interpreter(framework: str, own: set[str]) -> str | None:
    if framework in own:
        return sys.executable
    environment = environments.find(framework, None)
    return environment.python if environment else None


def resolve(requests: Sequence[Request]) -> list[Contestant]:
    own = _own_frameworks()
    return [
        Contestant(request.label, request.framework, request.where, _interpreter(request, own))
        for request in requests
    ]


def _interpreter(request: Request, own: set[str]) -> str:
    name, where = request.framework, request.where
    if where is None:
        if python := _default_interpreter(name, own):
            return python
        raise InputError(f"{name} is not installed; {how_to_get(name)}")
    if environments.is_version(where):
        if environment := environments.find(name, where):
            return environment.python
        raise InputError(f"{name} {where} is not installed; {how_to_get(name, where)}")
    python = interpreters.locate(where)
    needed = dict.fromkeys([find_framework(name).module, "numpy"])
    found = interpreters.inspect(python, *needed)[1]
    if missing := [module for module in needed if module not in found]:
        raise InputError(
            f"{python} lacks {' and '.join(missing)}; install it there, or {how_to_get(name)}"
        )
    return python


def discover() -> tuple[list[Contestant], list[str]]:
    """The frameworks that are here, and the names of those that are not."""
    own = _own_frameworks()
    pythons = {name: _default_interpreter(name, own) for name in framework_names()}
    found = [Contestant(name, name, None, python) for name, python in pythons.items() if python]
    return found, [name for name, python in pythons.items() if not python]
