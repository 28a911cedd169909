"""`dlbench micro KERNEL`."""

from collections.abc import Sequence
from pathlib import Path

from dlbench.cli.measuring import run_plan
from dlbench.cli.measuring_options import (
    add_measuring_options,
    add_sweeps,
    read_contestants,
    require_devices,
)
from dlbench.cli.parser import Parser
from dlbench.comm import command as comm
from dlbench.engine.plan import Versus, plan_groups
from dlbench.micro import own_benchmark
from dlbench.micro.cases import KERNEL_SETTINGS, kernel_cases
from dlbench.micro.shapes import swept_specs, tabled_specs
from dlbench.specs.kernel import find_kernel, kernel_names
from dlbench.specs.options import Option

_DEFAULT_KERNEL = "gemm"
_SET = Option(
    "set",
    "NAME",
    str.lower,
    "",
    "only these sets of --cases; alone, DeepBench's: training, inference-server, "
    "inference-device or all",
)


def run(words: Sequence[str]) -> int:
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = [_DEFAULT_KERNEL, *words]
    if words[0].lower().endswith(".py"):
        return own_benchmark.run(words)
    summaries = {name: find_kernel(name).summary for name in kernel_names()}
    summaries["grpc"] = "the same as `dlbench comm grpc`"
    about = f"Compare frameworks on one kernel (default: {_DEFAULT_KERNEL})."
    own = "KERNEL may also be a Python file of your own that defines benchmark(case)."
    name = Parser("dlbench micro", about, own).choose("kernel", summaries, words)
    if name == "grpc":
        return comm.run(words)
    kernel = find_kernel(name)
    parser = Parser(f"dlbench micro {name}", f"Compare frameworks on {kernel.summary}.")
    add_sweeps(parser, "cases", [*kernel.options, _SET])
    parser.add_argument(
        "--cases", type=Path, metavar="FILE.csv", help="take the cases from a table"
    )
    add_sweeps(parser, "settings", KERNEL_SETTINGS)
    add_measuring_options(parser)
    options = parser.read(words[1:])

    sweeps, warnings = vars(options), list[str]()
    if options.cases or options.set:
        specs = tabled_specs(name, options.cases, options.set or [], sweeps, warnings.append)
    else:
        specs = swept_specs(name, sweeps, warnings.append)
    cases = kernel_cases(name, specs, sweeps)
    require_devices(options)
    contestants, advice = read_contestants(options, kernel.numpy_by_default)
    versus = options.versus or Versus()
    anchor = kernel.anchor if versus.parameter == "framework" else None
    plan = plan_groups(cases, contestants, versus, anchor)
    return run_plan(plan, options, ["micro", *words], [*warnings, *advice])
