"""`dlbench comm allreduce`."""

import math
from dataclasses import dataclass

from dlbench.engine.plan import Case, PlannedGroup
from dlbench.engine.workload import Refused
from dlbench.errors import OptionError
from dlbench.options import one
from dlbench.specs.options import Option, Shape, choice, integer
from dlbench.specs.settings import ITEM_BYTES, WorkerSetup, parse_device
from dlbench.specs.sizes import size_or_shape, spell_size
from dlbench.workloads.allreduce.workload import AllReduceWorkload
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.ranks import RankOptions
from dlbench.workloads.sweeps import combinations

NAMES = {"allreduce": "time a sum over ranks, on each framework's distributed engine"}
# In elements, from Baidu Research's DeepBench.
_DEEPBENCH = [100_000, 3_097_600, 4_194_304, 6_553_600, 16_777_217, 38_360_000, 64_500_000]


def _size(text: str) -> int | Shape | str:
    return "deepbench" if text.lower() == "deepbench" else size_or_shape(text)


_OPTIONS = [
    Option("size", "BYTES|SHAPE|deepbench", _size, "1KiB,64KiB,1MiB,16MiB,64MiB", "of each rank"),
    Option("dtype", "TYPE", choice("float32", "float64", "float16"), "float32", "a float type"),
    Option("device", "cpu|cuda:N", parse_device, "cpu", "of each host's first rank"),
    Option("threads", "N", integer(), "", "of each rank (default: its share of the cores)"),
]


@dataclass(frozen=True, kw_only=True)
class AllReduceOptions(RankOptions):
    usual_budget_s = 0.9
    usual_ranks = "default: 2, or all that the hosts or the job have"

    set: str | None = one(choice("deepbench"), "deepbench", "as --size deepbench", "cases")


def find(name: str) -> Benchmark[AllReduceOptions] | None:
    if name not in NAMES:
        return None
    about = "Time a sum over ranks, on each framework's engine."
    return Benchmark(("comm", name), about, {"cases": _OPTIONS}, AllReduceOptions, _plan)


def _elements(size: int | Shape, dtype: str) -> int:
    if isinstance(size, int) and size % ITEM_BYTES[dtype]:
        raise OptionError("size", f"{size:,} bytes are not a whole number of {dtype} values")
    if (count := size // ITEM_BYTES[dtype] if isinstance(size, int) else math.prod(size)) > 2**50:
        raise OptionError("size", f"{count:,} values are too many")
    return count


def _plan(options: AllReduceOptions, planning: Planning) -> list[PlannedGroup]:
    options, ranks = options.on_ranks(2, planning.lenient)
    sizes = [
        item
        for size in [*options.sweeps.get("size", ()), *filter(None, [options.set])]
        for item in ([(count,) for count in _DEEPBENCH] if size == "deepbench" else [size])
    ]
    sweeps, cases = {**options.sweeps, "size": sizes}, []
    for where, layout in ranks.layouts():
        for settings in combinations(_OPTIONS, sweeps, len(ranks.counts)):
            dtype, setup = settings["dtype"], WorkerSetup(settings["device"], settings["threads"])
            count = _elements(settings["size"], dtype)
            parameters = {**where, **settings, "size": spell_size(count * ITEM_BYTES[dtype])}
            workload = (
                Refused(AllReduceWorkload.kind, layout)
                if isinstance(layout, str)
                else AllReduceWorkload(count, dtype, setup, layout)
            )
            cases.append(Case("allreduce", parameters, workload))
    return planning.groups(cases, options)
