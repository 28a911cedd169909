"""From `[LABEL=]NAME[:OPTION…][@WHERE]` to a framework in an interpreter. It installs nothing."""

import functools
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dlbench.engine.revisions import Revision
from dlbench.errors import InputError, OptionError
from dlbench.frameworks import plugins
from dlbench.frameworks.catalogue import find_framework, framework_names
from dlbench.specs.options import suggestion
from dlbench.specs.settings import DTYPE_ALIASES, EXECUTIONS, ITEM_BYTES, QUANTISED, REPLAYED
from dlbench.system import environments, interpreters

FORM = "[LABEL=]NAME[:OPTION...][@WHERE]"
_ALIASES = {"pytorch": "torch", "tf": "tensorflow", "paddlepaddle": "paddle"}


@dataclass(frozen=True)
class Wanted:
    label: str
    framework: str
    where: str | None
    variables: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    options: tuple[tuple[str, str], ...] = field(
        default=(), kw_only=True
    )  # Its dtype or execution.


@dataclass(frozen=True)
class Contestant(Wanted):
    python: str
    missing: str | None = None  # Why it cannot run here, and what to do.
    revision: Revision | None = None  # Of the user's repository, to import from.


def known_framework(text: str) -> str:
    name = _ALIASES.get(text.lower(), text.lower())
    if name not in framework_names():
        if fault := plugins.installed().faults.get(name):
            raise InputError(fault)
        raise InputError(f"{text!r} is not a framework; {suggestion(name, framework_names())}")
    return name


def parse_options(words: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Parses the options that follow a contestant's name. Raises InputError."""
    options: dict[str, str] = {}
    modes = [*EXECUTIONS, REPLAYED]
    for word in (word.strip().lower() for word in words):
        value = DTYPE_ALIASES.get(word, word)
        if value not in (known := [*modes, *ITEM_BYTES, QUANTISED]):
            cause = "is neither an execution mode nor a dtype"
            raise InputError(f"the option {word!r} {cause}; {suggestion(word, known)}")
        if (name := "execution" if value in modes else "dtype") in options:
            raise InputError(f"{options[name]} and {value} both set the {name}; give one")
        options[name] = value
    return tuple(sorted(options.items()))


def _parse_one(item: str, defined: Mapping[str, Wanted]) -> tuple[Wanted, bool]:
    """Parses one contestant, and tells whether it has been given a label."""
    if item in defined:
        return defined[item], True
    head, at, where = (part.strip() for part in item.partition("@"))
    label, equals, typed = (part.strip() for part in head.rpartition("="))
    if (equals and not label) or (at and not where) or not item.isprintable():
        raise InputError(f"{item!r} is not of the form {FORM}")
    name, *words = (part.strip() for part in typed.split(":"))
    if words and name in defined and not where:
        both = {**dict(defined[name].options), **dict(parse_options(words))}
        return replace(defined[name], label=label or typed, options=tuple(both.items())), True
    try:
        name = known_framework(name)
    except InputError:
        if name in plugins.installed().faults:
            raise
        known = suggestion(name, [*defined, *framework_names()])
        raise InputError(f"{name!r} is not a framework; {known}") from None
    wanted = Wanted(
        label or ":".join([name, *words]), name, where or None, options=parse_options(words)
    )
    return wanted, bool(label)


def parse_contestants(
    texts: Sequence[str], defined: Mapping[str, Wanted] | None = None
) -> list[Wanted]:
    """An item may also be the label of one that is `defined`."""
    items = [item.strip() for text in texts for item in text.split(",") if item.strip()]
    try:
        parsed = [_parse_one(item, defined or {}) for item in items]
    except InputError as error:
        raise OptionError("framework", str(error)) from None
    if not parsed:
        raise OptionError("framework", "no framework given")
    unlabelled, found = Counter(who.label for who, labelled in parsed if not labelled), []
    for item, labelled in parsed:
        # A path is long, so it joins the label only where the name alone would be ambiguous.
        telling = item.where and (environments.is_version(item.where) or unlabelled[item.label] > 1)
        found.append(
            item if labelled or not telling else replace(item, label=f"{item.label}@{item.where}")
        )
    label, count = Counter(who.label for who in found).most_common(1)[0]
    if count > 1:
        raise OptionError("framework", f"{label!r} comes twice; label each, as in a=torch,b=torch")
    return found


def how_to_get(framework: str, version: str | None = None) -> str:
    if find_framework(framework).own_install:
        return f"no registry has it, so build it yourself and name it as {framework}@PREFIX"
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


def resolve(wanted: Sequence[Wanted], lenient: bool = False) -> list[Contestant]:
    """Finds each one's interpreter. If `lenient`, one that is not installed is `missing`."""
    return [_resolve(who, lenient) for who in wanted]


def _resolve(wanted: Wanted, lenient: bool) -> Contestant:
    if isinstance(wanted, Contestant):
        return wanted
    if find_framework(wanted.framework).own_install:
        return _with_own_install(wanted)
    try:
        python, missing = _interpreter(wanted), None
    except InputError as error:
        if not lenient:
            raise
        python, missing = "", str(error)
    return Contestant(**vars(wanted), python=python, missing=missing)


def _with_own_install(wanted: Wanted) -> Contestant:
    install = find_framework(wanted.framework).own_install
    assert install is not None
    try:
        folder = install.find(wanted.where, dict(wanted.variables).get("PATH"))
    except InputError as error:
        return Contestant(**vars(wanted), python="", missing=str(error))
    variables = (*wanted.variables, (install.variable, folder))
    return Contestant(
        **{**vars(wanted), "where": folder, "variables": variables}, python=sys.executable
    )


def _interpreter(wanted: Wanted) -> str:
    name, where = wanted.framework, wanted.where
    if where is None:
        if python := _default_interpreter(name, wanted.variables):
            return python
        raise InputError(f"{name} is not installed; {how_to_get(name)}")
    if environments.is_version(where):
        if environment := environments.find(name, where):
            return environment.python
        raise InputError(f"{name} {where} is not installed; {how_to_get(name, where)}")
    python = interpreters.locate(where)
    needed = dict.fromkeys([find_framework(name).module, "numpy"])
    found = _modules_in(python, wanted.variables)
    if missing := [module for module in needed if module not in found]:
        raise InputError(
            f"{python} lacks {' and '.join(missing)}; install it there, or {how_to_get(name)}"
        )
    return python


def discover() -> tuple[list[Contestant], list[str]]:
    """The frameworks that are here, and the names of those that are not."""
    everyone = resolve([Wanted(name, name, None) for name in framework_names()], lenient=True)
    found = [who for who in everyone if not who.missing]
    return found, [who.framework for who in everyone if who.missing]
