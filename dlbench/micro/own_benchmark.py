"""`dlbench micro FILE.py`."""

import argparse
import functools
import math
import os
import re
import symtable
from pathlib import Path

from dlbench.cli.measuring_options import (
    SETTINGS,
    add_measuring_options,
    add_sweeps,
)
from dlbench.cli.parser import Parser, argument_type
from dlbench.cli.planning import Benchmark, Planning
from dlbench.cli.sweeps import combinations, setup_of, with_threads
from dlbench.engine.plan import Case, PlannedGroup, Versus, plan_groups
from dlbench.engine.script_team import ScriptWorkload
from dlbench.errors import InputError
from dlbench.results.columns import RESERVED
from dlbench.specs.options import Option, Value

_SETTINGS = [option for option in SETTINGS if option.name != "execution"]


def _value(text: str) -> Value:
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,14})", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]*\.[0-9]+|[0-9]+(\.[0-9]*)?e[-+]?[0-9]+)", text, re.I):
        return float(text) if math.isfinite(float(text)) else text
    return text


def _parameter(text: str) -> Option:
    name, _, values = (part.strip() for part in text.partition("="))
    if not (re.fullmatch(r"[a-z][a-z0-9_]*", name) and values.strip(", ") and text.isprintable()):
        raise ValueError(f"{text!r} is not of the form name=VALUE,VALUE")
    if name in RESERVED or name == "seed" or name.startswith("gpu_"):
        raise ValueError(f"{name} is taken; choose another name")
    return Option(name, "", _value, values, "")


def _require_benchmark(path: Path) -> None:
    """Without running it: it may import a framework that only a worker has."""
    try:
        names = symtable.symtable(path.read_bytes(), str(path), "exec").get_identifiers()  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{path}:{line}: {cause}") from None
    if "benchmark" not in names:
        raise InputError(f"{path}: must define benchmark(case), which returns the call to time")


def benchmark(path: Path) -> Benchmark:
    parser = Parser(
        "dlbench micro FILE.py", "Time the call that the file's benchmark(case) returns."
    )
    parser.add_argument(
        "--param",
        action="append",
        type=argument_type(_parameter),
        default=[],
        metavar="name=VALUE,...",
        help="a parameter to sweep, which the file reads as case.name",
    )
    add_sweeps(parser, "settings", _SETTINGS)
    add_measuring_options(parser)
    return Benchmark(parser, functools.partial(_plan, path))


def _plan(path: Path, options: argparse.Namespace, planning: Planning) -> list[PlannedGroup]:
    _require_benchmark(path)
    if len({option.name for option in options.param}) < len(options.param):
        raise InputError("--param: a name comes twice; give its values in one comma list")
    sweeps = with_threads({option.name: vars(options)[option.name] for option in _SETTINGS})
    name, named = os.fsencode(path.stem).decode(errors="replace"), bool(options.vendor_kernels)
    cases = [
        Case(name, own, ScriptWorkload(os.path.abspath(path), own, setup_of(own), named))
        for own in combinations([*options.param, *_SETTINGS], sweeps)
    ]
    contestants = planning.contestants(options, with_numpy=False)
    return plan_groups(cases, contestants, options.versus or Versus())
