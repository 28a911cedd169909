"""From the values given for each option to their combinations."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from dlbench.errors import InputError
from dlbench.specs.options import Option
from dlbench.specs.settings import WorkerSetup
from dlbench.system.limits import default_threads

MOST_CASES = 100_000

Sweeps = Mapping[str, Sequence[Any]]  # The values given, by the option's name.


def values_of(option: Option, sweeps: Sweeps) -> list[Any]:
    """Gives an option's values: those given, or else the default's."""
    if given := sweeps.get(option.name):
        return list(dict.fromkeys(given))
    return option.sweep(option.default) if option.default else []


def require_few(count: int) -> None:
    if count > MOST_CASES:
        least = min(count, 10**18)
        raise InputError(f"this sweep has {least:,} cases or more; the limit is {MOST_CASES:,}")


def combinations(options: Sequence[Option], sweeps: Sweeps, times: int = 1) -> list[dict[str, Any]]:
    """Every combination of values. An option with neither a value nor a default is left out."""
    axes = {option.name: values for option in options if (values := values_of(option, sweeps))}
    require_few(times * math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def with_threads(sweeps: Sweeps) -> Sweeps:
    return {**sweeps, "threads": sweeps.get("threads") or [default_threads()]}


def setup_of(settings: Mapping[str, Any]) -> WorkerSetup:
    """Makes a worker's setup from one combination of the options that every command has."""
    vendor_kernels, tf32 = settings["vendor_kernels"] == "on", settings["dtype"] == "tf32"
    return WorkerSetup(settings["device"], settings["threads"], vendor_kernels, tf32)
