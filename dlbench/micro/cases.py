"""From a kernel's options to its cases."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dlbench.cli.measuring_options import SETTINGS
from dlbench.engine.kernel_team import KernelWorkload
from dlbench.engine.plan import Case
from dlbench.errors import InputError
from dlbench.specs.options import Option, choice
from dlbench.specs.settings import Job, Setup
from dlbench.system.limits import default_threads

if TYPE_CHECKING:
    from dlbench.specs.kernel import Spec

MOST_CASES = 100_000

KERNEL_SETTINGS = [
    Option(
        "pass",
        "forward|backward",
        choice("forward", "backward"),
        "forward",
        "backward is forward plus all gradients",
    ),
    *SETTINGS,
    Option(
        "cache", "warm|cold", choice("warm", "cold"), "warm", "cold empties a GPU's L2 each call"
    ),
]

# For each option's name, the values given, or None.
Sweeps = Mapping[str, Sequence[Any] | None]


def combinations(options: Sequence[Option], sweeps: Sweeps, times: int = 1) -> list[dict[str, Any]]:
    """Every combination of values. An option with neither a value nor a default is left out."""
    axes = {
        option.name: list(dict.fromkeys(sweeps.get(option.name) or option.sweep(option.default)))
        for option in options
        if sweeps.get(option.name) or option.default
    }
    if (count := times * math.prod(map(len, axes.values()))) > MOST_CASES:
        raise InputError(f"this sweep has {count:,} cases or more; the limit is {MOST_CASES:,}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def kernel_cases(name: str, specs: Sequence["Spec"], sweeps: Sweeps) -> list[Case]:
    sweeps = {**sweeps, "threads": sweeps.get("threads") or [default_threads()]}
    cases, named = [], bool(sweeps.get("vendor_kernels"))
    for settings in combinations(KERNEL_SETTINGS, sweeps, len(specs)):
        dtype, vendor_kernels = settings["dtype"], settings["vendor_kernels"] == "on"
        backward, cold_cache = settings["pass"] == "backward", settings["cache"] == "cold"
        job = Job(dtype, backward, settings.get("execution"), cold_cache)
        setup = Setup(settings["device"], settings["threads"], vendor_kernels, dtype == "tf32")
        cases += [
            Case(
                name,
                {**spec.parameters(), **settings},
                KernelWorkload(name, spec, job, setup, named),
            )
            for spec in specs
        ]
    return cases
