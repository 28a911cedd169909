"""Finds the tests that use the `benchmark` fixture, without running them."""

import inspect
import types
from typing import Any, Iterator, List, Set

import pytest

_FIXTURE = "benchmark"
_LOOKUP = "getfixturevalue"
_MOST_FUNCTIONS = 500


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _referenced(function: Any, item: Any) -> List[Any]:
    """Lists a function's constants and names, and the globals and attributes behind those."""
    codes = list(_codes(function.__code__))
    names = [name for code in codes for name in code.co_names]
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    owners = [item.cls, *(value for value in values if isinstance(value, types.ModuleType))]
    members = [inspect.getattr_static(owner, name, None) for owner in owners for name in names]
    constants = [constant for code in codes for constant in code.co_consts]
    lookup = [_LOOKUP] if _LOOKUP in names else []
    return [*lookup, *constants, *values, *members, *(function.__defaults__ or ())]


def _asks_late(item: Any) -> bool:
    """Follows the test's helpers and fixtures, for a `request.getfixturevalue` of the fixture."""
    fixtures = item.session._fixturemanager  # No public call looks one up.
    place = item if getattr(pytest, "version_tuple", (0,)) >= (8, 1) else item.nodeid
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    waiting = [getattr(item, "function", None), *item.fixturenames, *parameters.values()]
    names: Set[str] = set()
    functions: Set[Any] = set()
    while waiting and len(functions) < _MOST_FUNCTIONS:
        found = waiting.pop()
        found = found.__func__ if isinstance(found, (types.MethodType, staticmethod)) else found
        if isinstance(found, tuple):
            waiting += [part for part in found if isinstance(part, str)]
        elif isinstance(found, str) and found not in names:
            names.add(found)
            for fixture in fixtures.getfixturedefs(found, place) or ():
                waiting += [fixture.func, *fixture.argnames]
        elif isinstance(found, types.FunctionType) and found not in functions:
            waiting.append(getattr(found, "__wrapped__", None))
            if not (found.__module__ or "").startswith(("_pytest", "dlbench")):
                functions.add(found)
                is_installed = "site-packages" in found.__code__.co_filename
                waiting += [] if is_installed else _referenced(found, item)
    return {_FIXTURE, _LOOKUP} <= names


def uses_benchmark(item: Any) -> bool:
    names = getattr(item, "fixturenames", ())
    return _FIXTURE in names or ("request" in names and _asks_late(item))
