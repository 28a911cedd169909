"""Keeps a project's pytest configuration working, without the parts that would spoil a timing."""

import re
from typing import Any

# pytest-benchmark is not loaded. Its options may stand in `addopts`, and are ignored. A conftest.py
# that asks for them finds that only benchmarks run, and that those are enabled.
_ALWAYS_ON = ("only", "enable")
_SWITCHES = "disable-gc skip disable enable only autosave save-data verbose quiet"
_VALUED = """min-time max-time min-rounds precision confidence timer calibration-precision warmup
    warmup-iterations save json compare cprofile cprofile-loops cprofile-top
    cprofile-dump storage netrc sort group-by columns name histogram time-unit"""
_TURNED_OFF = {  # By each option's destination.
    "numprocesses": 0,  # xdist
    "dist": "no",
    "no_cov": True,  # pytest-cov
    "cov_source": [],
    "reruns": 0,  # pytest-rerunfailures
    "xmlpath": None,
    "htmlpath": None,
    "usepdb": False,
    "collectonly": False,
    "basetemp": None,  # Each worker would empty it under the others.
}
FIXED_ARGUMENTS = [
    *("-p", "no:benchmark", "-o", "required_plugins=", "-o", "faulthandler_timeout=0"),
    *("--capture=no", "--no-summary", "--continue-on-collection-errors", "--benchmark-only"),
]


def accept_benchmark_options(parser: Any) -> None:
    for name in _SWITCHES.split():
        state = name in _ALWAYS_ON
        parser.addoption(f"--benchmark-{name}", action="store_const", const=state, default=state)
    parser.addoption("--benchmark-compare-fail", nargs="+")
    for name in _VALUED.split():
        parser.addoption(f"--benchmark-{name}", nargs="?")


def turn_off_disturbances(options: object) -> None:
    for name, value in _TURNED_OFF.items():
        if hasattr(options, name):
            setattr(options, name, value)


def select_benchmarks(options: Any) -> None:
    """Lets a `-m` that keeps benchmarks out of usual runs, as `not benchmark` does, take them."""
    expression = getattr(options, "markexpr", "") or ""
    unmarked = re.sub(r"\b(bench(mark)?s?|perf(ormance)?)\b", "no_such_marker", expression)
    if unmarked != expression:
        options.markexpr = f"({expression}) or ({unmarked})"


def accept_benchmark_hooks(manager: Any) -> None:
    """Makes pytest-benchmark's hooks optional, or a conftest.py with one would be refused."""
    for name, caller in vars(manager.hook).items():
        for hook in caller.get_hookimpls() if name.startswith("pytest_benchmark_") else ():
            hook.optionalhook = True
