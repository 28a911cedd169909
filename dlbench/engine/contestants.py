"""From `[LABEL=]NAME[@WHERE]` to a framework in an interpreter. Nothing is installed here."""

import functools
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dlbench.errors import InputError
from dlbench.frameworks import plugins
from dlbench.frameworks.catalogue import find_framework, framework_names
from dlbench.specs.options import suggestion
from dlbench.system import environments, interpreters

_ALIASES = {"pytorch": "torch", "tf": "tensorflow", "paddlepaddle": "paddle"}


@dataclass(frozen=True)
class Request:
    label: str
    framework: str
    where: str | None
    variables: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Contestant(Request):
    python: str
    missing: str | None = None  # Why it cannot run here, and what to do.


def known_framework(text: str) -> str:
    name = _ALIASES.get(text.lower(), text.lower())
    if name not in framework_names():
        if fault := plugins.installed().faults.get(name):
            raise InputError(fault)
        raise InputError(f"{text!r} is not a framework; {suggestion(name, framework_names())}")
    return name


def parse_requests(
    texts: Sequence[str], defined: Mapping[str, Request] | None = None
) -> list[Request]:
    """An item may also be the label of one that is `defined`."""
    parsed: list[tuple[str, str, str | None]] = []
    defined = defined or {}
    for item in (item.strip() for text in texts for item in text.split(",") if item.strip()):
        if item in defined:
            parsed.append((item, "", None))
            continue
        head, at, where = item.partition("@")
        label, equals, name = (part.strip() for part in head.rpartition("="))
        if (equals and not label) or (at and not where) or not item.isprintable():
            raise InputError(f"--framework: {item!r} is not of the form [LABEL=]NAME[@WHERE]")
        try:
            parsed.append((label, known_framework(name), where.strip() or None))
        except InputError:
            if name in plugins.installed().faults:
                raise
            known = suggestion(name, [*defined, *framework_names()])
            raise InputError(f"--framework: {name!r} is not a framework; {known}") from None
    if not parsed:
        raise InputError("--framework: no framework given")
    unlabelled = Counter(name for label, name, _ in parsed if not label)
    requests = []
    for label, name, place in parsed:
        # A path is long, so it joins the label only where the name alone would be ambiguous.
        telling = place and (environments.is_version(place) or unlabelled[name] > 1)
        label = label or (f"{name}@{place}" if telling else name)
        requests.append(Request(label, name, place) if name else defined[label])
    label, count = Counter(request.label for request in requests).most_common(1)[0]
    if count > 1:
        raise InputError(f"--framework: {label!r} comes twice; label each, as in a=torch,b=torch")
    return requests


def how_to_get(framework: str, version: str | None = None) -> str:
    return f"run `dlbench env create {framework}{'==' + version if version else ''}`"


@functools.cache
def _modules_in(python: str, variables: tuple[tuple[str, str], ...]) -> set[str]:
    modules = [find_framework(name).module for name in framework_names()]
    return interpreters.inspect(python, *modules, variables=dict(variables))[1]


def _default_interpreter(framework: str, variables: tuple[tuple[str, str], ...] = ()) -> str | None:
    if find_framework(framework).module in _modules_in(sys.executable, variables):
        return sys.executable
    environment = environments.find(framework, None)
    return environment.python if environment else None


def resolve(requests: Sequence[Request], lenient: bool = False) -> list[Contestant]:
    """If `lenient`, one that is not installed is `missing`, and no error."""
    return [_resolve(request, lenient) for request in requests]


def _resolve(request: Request, lenient: bool) -> Contestant:
    if isinstance(request, Contestant):
        return request
    try:
        python, missing = _interpreter(request), None
    except InputError as error:
        if not lenient:
            raise
        python, missing = "", str(error)
    names = (request.label, request.framework, request.where)
    return Contestant(*names, python, missing, variables=request.variables)


def _interpreter(request: Request) -> str:
    name, where = request.framework, request.where
    if where is None:
        if python := _default_interpreter(name, request.variables):
            return python
        raise InputError(f"{name} is not installed; {how_to_get(name)}")
    if environments.is_version(where):
        if environment := environments.find(name, where):
            return environment.python
        raise InputError(f"{name} {where} is not installed; {how_to_get(name, where)}")
    python = interpreters.locate(where)
    needed = dict.fromkeys([find_framework(name).module, "numpy"])
    found = _modules_in(python, request.variables)
    if missing := [module for module in needed if module not in found]:
        raise InputError(
            f"{python} lacks {' and '.join(missing)}; install it there, or {how_to_get(name)}"
        )
    return python


def discover() -> tuple[list[Contestant], list[str]]:
    """The frameworks that are here, and the names of those that are not."""
    pythons = {name: _default_interpreter(name) for name in framework_names()}
    found = [Contestant(name, name, None, python) for name, python in pythons.items() if python]
    return found, [name for name, python in pythons.items() if not python]
