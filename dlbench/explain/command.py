"""`dlbench explain MODEL`."""

import argparse
import functools
from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark
from dlbench.cli.measuring_options import SETTINGS, add_measuring_options, add_sweeps
from dlbench.cli.parser import Parser
from dlbench.cli.planning import Benchmark, Planning
from dlbench.engine.contestants import how_to_get
from dlbench.engine.plan import PlannedGroup, Versus, plan_groups
from dlbench.errors import InputError
from dlbench.explain.plan import with_kernels
from dlbench.frameworks.catalogue import find_framework
from dlbench.macro.cases import MODEL_OPTIONS, choose_model, model_cases
from dlbench.macro.command import read_model

_DEFAULT_BUDGET_S = 3.0


def run(words: Sequence[str]) -> int:
    name, rest = read_model(
        "explain", "Find the kernels that a model's step, or a gap, is made of", words
    )
    parser = Parser(
        f"dlbench explain {name}".replace("%", "%%"),
        "Time one step and each of its kernels, interleaved. A kernel gets a tenth of the budget.",
    )
    add_sweeps(parser, "cases", [option for option in MODEL_OPTIONS if option.name != "lr"])
    add_sweeps(parser, "settings", SETTINGS)
    add_measuring_options(parser, _DEFAULT_BUDGET_S, "PyTorch, TensorFlow and MXNet, if found")
    return run_benchmark(Benchmark(parser, functools.partial(_plan, name)), ["explain", name], rest)


def _plan(name: str, options: argparse.Namespace, planning: Planning) -> list[PlannedGroup]:
    cases = model_cases(choose_model(name), vars(options))
    found = planning.contestants(options, with_numpy=False)
    able = [item for item in found if find_framework(item.framework).habits]
    if not able:
        raise InputError(
            "only the steps of torch, tensorflow and mxnet can be explained; "
            + ("name one in --framework" if options.framework else how_to_get("torch"))
        )
    if others := [item.label for item in found if options.framework and item not in able]:
        planning.notes.append(f"only the step is timed in {', '.join(others)}, and no kernels")
    groups = plan_groups(cases, found if options.framework else able, options.versus or Versus())
    return list(map(with_kernels, groups))
