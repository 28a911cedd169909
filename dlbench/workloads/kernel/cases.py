"""From a kernel's options to its cases."""

from collections.abc import Sequence

from dlbench.engine.plan import Case
from dlbench.specs.kernel import Spec, parameters_of
from dlbench.specs.options import one_of
from dlbench.specs.settings import KernelJob
from dlbench.workloads.kernel.workload import KernelWorkload
from dlbench.workloads.measuring_options import SETTINGS
from dlbench.workloads.sweeps import Sweeps, combinations, setup_of, with_threads

KERNEL_SETTINGS = [
    one_of(
        "pass",
        "forward|backward|weights",
        "backward is forward plus all gradients; weights leaves out the input's",
    ),
    *SETTINGS,
    one_of("cache", "warm|cold", "cold empties a GPU's L2 each call, and is the default there"),
    one_of(
        "context",
        "alone|model",
        "model runs it as inside a step, without copies at either end (default: alone)",
        "",
    ),
]


def kernel_cases(
    name: str, specs: Sequence[Spec], sweeps: Sweeps, compared: str = ""
) -> list[Case]:
    cases, named = [], bool(sweeps.get("vendor_kernels"))
    for settings in combinations(KERNEL_SETTINGS, with_threads(sweeps), len(specs)):
        job = KernelJob(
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
                {**parameters_of(spec, compared), **settings},
                KernelWorkload(name, spec, job, setup, named),
            )
            for spec in specs
        ]
    return cases
