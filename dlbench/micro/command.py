"""`dlbench micro KERNEL`."""

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path

from dlbench.cli.measuring import run_benchmark
from dlbench.cli.measuring_options import (
    add_measuring_options,
    add_sweeps,
)
from dlbench.cli.parser import Parser, with_default
from dlbench.cli.planning import Benchmark, Planning
from dlbench.comm import command as comm
from dlbench.engine.plan import PlannedGroup, Versus, plan_groups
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
    "only these sets of --cases; alone, DeepBench's for gemm, conv and rnn: training, "
    "inference-server, inference-device or all",
)


def run(words: Sequence[str]) -> int:
    words = with_default(_DEFAULT_KERNEL, words)
    if words[0].lower().endswith(".py"):
        return run_benchmark(benchmark(words[0]), ["micro", words[0]], words[1:])
    summaries = {name: find_kernel(name).summary for name in kernel_names()}
    summaries["grpc"] = "the same as `dlbench comm grpc`"
    about = f"Compare frameworks on one kernel (default: {_DEFAULT_KERNEL})."
    own = "KERNEL may also be a Python file of your own that defines benchmark(case)."
    name = Parser("dlbench micro", about, own).choose("kernel", summaries, words)
    if name == "grpc":
        return comm.run(words)
    return run_benchmark(benchmark(name), ["micro", name], words[1:])


def benchmark(name: str) -> Benchmark:
    """Given a kernel's name, or the path of a Python file."""
    if name.lower().endswith(".py"):
        return own_benchmark.benchmark(Path(name))
    kernel = find_kernel(name)
    parser = Parser(f"dlbench micro {name}", f"Compare frameworks on {kernel.summary}.")
    add_sweeps(parser, "cases", [*kernel.options, _SET])
    parser.add_argument(
        "--cases", type=Path, metavar="FILE.csv", help="take the cases from a table"
    )
    add_sweeps(parser, "settings", KERNEL_SETTINGS)
    add_measuring_options(parser)
    return Benchmark(parser, functools.partial(_plan, name))


def _plan(name: str, options: argparse.Namespace, planning: Planning) -> list[PlannedGroup]:
    kernel, sweeps, warnings = find_kernel(name), vars(options), planning.notes
    if options.cases or options.set:
        specs = tabled_specs(name, options.cases, options.set or [], sweeps, warnings.append)
    else:
        specs = swept_specs(name, sweeps, warnings.append)
    cases = kernel_cases(name, specs, sweeps)
    contestants = planning.contestants(options, kernel.numpy_by_default)
    versus = options.versus or Versus()
    anchor = kernel.anchor if versus.parameter == "framework" else None
    return plan_groups(cases, contestants, versus, anchor)
