"""From a kernel's options to its cases."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dlbench.cli.measuring_options import SETTINGS
from dlbench.cli.sweeps import Sweeps, combinations, setup_of, with_threads
from dlbench.engine.kernel_team import KernelWorkload
from dlbench.engine.plan import Case
from dlbench.specs.options import Option, choice
from dlbench.specs.settings import Job

if TYPE_CHECKING:
    from dlbench.specs.kernel import Spec

KERNEL_SETTINGS = [
    Option(
        "pass",
        "forward|backward|weights",
        choice("forward", "backward", "weights"),
        "forward",
        "backward is forward plus all gradients; weights leaves out the input's",
    ),
    *SETTINGS,
    Option(
        "cache", "warm|cold", choice("warm", "cold"), "warm", "cold empties a GPU's L2 each call"
    ),
    Option(
        "context",
        "alone|model",
        choice("alone", "model"),
        "",
        "model runs it as inside a step, without copies at either end (default: alone)",
    ),
]


def kernel_cases(name: str, specs: Sequence["Spec"], sweeps: Sweeps) -> list[Case]:
    cases, named = [], bool(sweeps.get("vendor_kernels"))
    for settings in combinations(KERNEL_SETTINGS, with_threads(sweeps), len(specs)):
        job = Job(
            settings["dtype"],
            backward=settings["pass"] != "forward",
            execution=settings.get("execution"),
            cold_cache=settings["cache"] == "cold",
            weights_only=settings["pass"] == "weights",
            in_model=settings.get("context") == "model",
        )
        setup = setup_of(settings)._replace(overlap=job.in_model)
        cases += [
            Case(
                name,
                {**spec.parameters(), **settings},
                KernelWorkload(name, spec, job, setup, named),
            )
            for spec in specs
        ]
    return cases
