"""`dlbench micro KERNEL`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dlbench.engine.plan import PlannedGroup, Versus
from dlbench.options import one
from dlbench.specs.kernel import Spec, find_kernel, kernel_names
from dlbench.specs.options import Option
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.kernel.cases import KERNEL_SETTINGS, kernel_cases
from dlbench.workloads.kernel.shapes import swept_specs, tabled_specs
from dlbench.workloads.measuring_options import MeasuringOptions

NAMES = {name: find_kernel(name).summary for name in kernel_names()}
SET = Option(
    "set",
    "NAME",
    str.lower,
    "",
    "only these sets of --cases; alone, a built-in set: open-models, or DeepBench's training, "
    "inference-server, inference-device or all",
)


@dataclass(frozen=True, kw_only=True)
class KernelOptions(MeasuringOptions):
    usual_budget_s = 1.0

    cases: Path | None = one(Path, "FILE.csv", "take the cases from a table", "cases")


def find(name: str) -> Benchmark[KernelOptions] | None:
    if name not in NAMES:
        return None
    swept = {"cases": _case_options(name), "settings": KERNEL_SETTINGS}
    about, plan = f"Compare frameworks on {NAMES[name]}.", functools.partial(_plan, name)
    return Benchmark(("micro", name), about, swept, KernelOptions, plan)


def specs_of(
    name: str, options: KernelOptions, planning: Planning, most_gpu_defaults: int | None = None
) -> Sequence[Spec]:
    sweeps, warn = options.sweeps, planning.notes.append
    if options.cases or "set" in sweeps:
        return tabled_specs(name, options.cases, sweeps.get("set", ()), sweeps, warn)
    if options.is_on_gpus:
        kernel = find_kernel(name)
        sweep = {option.name: option.sweep for option in kernel.options}
        larger = {key: sweep[key](text)[:most_gpu_defaults] for key, text in kernel.on_gpu}
        sweeps = options.sweeping(**larger).sweeps
    return swept_specs(name, sweeps, warn)


def _case_options(name: str) -> list[Option]:
    kernel = find_kernel(name)
    notes = {key: f"; on a GPU, by default {text}" for key, text in kernel.on_gpu}
    return [
        *(
            option._replace(help=option.help + notes.get(option.name, ""))
            for option in kernel.options
        ),
        SET,
    ]


def _plan(name: str, options: KernelOptions, planning: Planning) -> list[PlannedGroup]:
    kernel, options = find_kernel(name), options.for_kernels()
    if kernel.selector and (chosen := options.sweeps.get(kernel.selector[0])):
        versus = options.versus or (Versus(kernel.selector[0]) if len(chosen) > 1 else None)
        versus = options.versus if options.revision else versus
        options = replace(
            options, framework=options.framework or kernel.selector[1:], versus=versus
        )
    compared = (options.versus or Versus()).parameter
    cases = kernel_cases(name, specs_of(name, options, planning), options.sweeps, compared)
    found = planning.contestants(options, kernel.numpy_by_default)
    return planning.groups(
        cases, options, found, kernel.anchor if compared == "framework" else None
    )
