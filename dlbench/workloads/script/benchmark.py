"""`dlbench micro FILE.py`."""

import functools
import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from dlbench.engine.contestants import discover
from dlbench.engine.plan import Case, PlannedGroup
from dlbench.errors import InputError, OptionError
from dlbench.frameworks.catalogue import find_framework
from dlbench.options import repeated
from dlbench.specs.options import Option, Value
from dlbench.system.redaction import redact_parameter, splits_a_password
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.measuring_options import SETTINGS, MeasuringOptions
from dlbench.workloads.parameters import require_free
from dlbench.workloads.python_files import PythonFile, read_python
from dlbench.workloads.script.workload import ScriptWorkload
from dlbench.workloads.sweeps import combinations, setup_of, with_threads

NAMES: dict[str, str] = {}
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
        form = "name=VALUE,VALUE, with a name of lower-case letters, digits and _"
        raise ValueError(f"{redact_parameter(text)!r} is not of the form {form}")
    if splits_a_password(values):
        raise ValueError(f"{name} has a comma in a URL's password; write it as %2C")
    require_free(name)
    return Option(name, "", _value, values, "")


@dataclass(frozen=True, kw_only=True)
class ScriptOptions(MeasuringOptions):
    usual_budget_s = 1.0

    param: tuple[Option, ...] = repeated(
        _parameter, "name=VALUE,...", "a parameter, which the file reads as case.name", "cases"
    )


def find(name: str) -> Benchmark[ScriptOptions] | None:
    if not name.lower().endswith(".py"):
        return None
    about = "Time the call that benchmark(case) returns."
    plan = functools.partial(_plan, Path(name))
    return Benchmark(("micro", name), about, {"settings": _SETTINGS}, ScriptOptions, plan)


def _plan(path: Path, options: ScriptOptions, planning: Planning) -> list[PlannedGroup]:
    file = read_python(path)
    if "benchmark" not in file.names:
        runs = "; `dlbench macro` runs a Model" if "Model" in file.names else ""
        raise InputError(
            f"{path}: must define benchmark(case), which returns the call to time{runs}"
        )
    if len({option.name for option in options.param}) < len(options.param):
        raise OptionError("param", "a name comes twice; give its values in one comma list")
    named = "vendor_kernels" in options.sweeps
    cases = [
        Case(
            file.name,
            point,
            ScriptWorkload(os.path.abspath(path), point, setup_of(point), named),
            file.digest,
        )
        for point in combinations([*options.param, *_SETTINGS], with_threads(options.sweeps))
    ]
    if options.revision and not options.framework:
        options = replace(options, framework=(_framework_of(file),))
    return planning.groups(cases, options, near=path)


def _framework_of(file: PythonFile) -> str:
    """The first here that it imports. Any framework can run in NumPy's worker."""
    here = [who.framework for who in discover()[0] if who.framework != "numpy"]
    return next((name for name in here if find_framework(name).module in file.imports), "numpy")
