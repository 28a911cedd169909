"""`dlbench micro KERNEL`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_plan
from dlbench.cli.measuring_options import (
    add_measuring_options,
    add_sweeps,
    read_contestants,
    require_devices,
)
from dlbench.cli.parser import Parser
from dlbench.engine.plan import Versus, plan_groups
from dlbench.micro.cases import KERNEL_SETTINGS, kernel_cases, swept_specs
from dlbench.specs.kernel import find_kernel, kernel_names

_DEFAULT_KERNEL = "gemm"


def run(words: Sequence[str]) -> int:
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = [_DEFAULT_KERNEL, *words]
    summaries = {name: find_kernel(name).summary for name in kernel_names()}
    about = f"Compare frameworks on one kernel (default: {_DEFAULT_KERNEL})."
    name = Parser("dlbench micro", about).choose("kernel", summaries, words)
    kernel = find_kernel(name)
    parser = Parser(f"dlbench micro {name}", f"Compare frameworks on {kernel.summary}.")
    add_sweeps(parser, "cases", list(kernel.options))
    add_sweeps(parser, "settings", KERNEL_SETTINGS)
    add_measuring_options(parser)
    options = parser.read(words[1:])

    cases = kernel_cases(name, swept_specs(name, vars(options)), vars(options))
    require_devices(options)
    contestants, advice = read_contestants(options, kernel.numpy_by_default)
    plan = plan_groups(cases, contestants, options.versus or Versus())
    return run_plan(plan, options, ["micro", *words], advice)
