"""`dlbench comm allreduce`."""

import argparse
import math
from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark
from dlbench.cli.measuring_options import add_measuring_options, add_sweeps
from dlbench.cli.parser import Parser
from dlbench.cli.planning import Benchmark, Planning
from dlbench.cli.rank_options import add_rank_options, read_spread
from dlbench.cli.sweeps import combinations
from dlbench.comm.cases import size_or_shape
from dlbench.engine.plan import Case, PlannedGroup, Versus, plan_groups
from dlbench.engine.rank_team import SumWorkload
from dlbench.engine.unseated import Refused
from dlbench.errors import InputError
from dlbench.specs.options import Option, Shape, choice, integer
from dlbench.specs.settings import ITEM_BYTES, Setup, parse_device
from dlbench.specs.sizes import spell_size

# In elements, from Baidu Research's DeepBench.
_DEEPBENCH = [100_000, 3_097_600, 4_194_304, 6_553_600, 16_777_217, 38_360_000, 64_500_000]
_DEFAULT_BUDGET_S = 0.9


def _size(text: str) -> int | Shape | str:
    return "deepbench" if text.lower() == "deepbench" else size_or_shape(text)


_OPTIONS = [
    Option("size", "BYTES|SHAPE|deepbench", _size, "1KiB,64KiB,1MiB,16MiB,64MiB", "of each rank"),
    Option("dtype", "TYPE", choice("float32", "float64", "float16"), "float32", "a float type"),
    Option("device", "cpu|cuda:N", parse_device, "cpu", "of each host's first rank"),
    Option("threads", "N", integer(), "", "of each rank (default: its share of the cores)"),
]


def run(words: Sequence[str]) -> int:
    return run_benchmark(benchmark(), ["comm", "allreduce"], words)


def benchmark() -> Benchmark:
    parser = Parser("dlbench comm allreduce", "Time a sum over ranks, on each framework's engine.")
    add_sweeps(parser, "cases", _OPTIONS)
    parser.add_argument("--set", type=str.lower, choices=["deepbench"], help="as --size deepbench")
    add_rank_options(parser, "default: 2, or all that the hosts or the job have")
    add_measuring_options(parser, _DEFAULT_BUDGET_S)
    return Benchmark(parser, _plan)


def _elements(size: int | Shape, dtype: str) -> int:
    if isinstance(size, int) and size % ITEM_BYTES[dtype]:
        raise InputError(f"--size: {size:,} bytes are not a whole number of {dtype} values")
    if (count := size // ITEM_BYTES[dtype] if isinstance(size, int) else math.prod(size)) > 2**50:
        raise InputError(f"--size: {count:,} values are too many")
    return count


def _plan(options: argparse.Namespace, planning: Planning) -> list[PlannedGroup]:
    spread = read_spread(options, 2, planning.lenient)
    assert spread is not None
    sizes = [
        own
        for size in [*(options.size or []), *filter(None, [options.set])]
        for own in ([(count,) for count in _DEEPBENCH] if size == "deepbench" else [size])
    ]
    sweeps = {
        **vars(options),
        "size": sizes,
        "threads": options.threads or [spread.usual_threads()],
    }
    cases = []
    for where, layout in spread.layouts():
        for settings in combinations(_OPTIONS, sweeps, len(spread.counts)):
            dtype, setup = settings["dtype"], Setup(settings["device"], settings["threads"])
            count = _elements(settings["size"], dtype)
            parameters = {**where, **settings, "size": spell_size(count * ITEM_BYTES[dtype])}
            workload = (
                Refused(layout)
                if isinstance(layout, str)
                else SumWorkload(count, dtype, setup, layout)
            )
            cases.append(Case("allreduce", parameters, workload))
    contestants = planning.contestants(options, with_numpy=False)
    return plan_groups(cases, contestants, options.versus or Versus())
