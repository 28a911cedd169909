"""dlbench's time for a decoded token in PyTorch, over hand-written loops'. Target: 1.05."""

import argparse
import contextlib
import dataclasses

import side_by_side
from msgspec.structs import replace
from side_by_side import Handwritten, HandwrittenLoops
from threadpoolctl import threadpool_limits

from dlbench.engine.measuring import Measurer
from dlbench.options import Given
from dlbench.report.numbers import duration, ratio_with_interval
from dlbench.results.rows import summarise
from dlbench.stats.intervals import paired_ratio
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning

ROUTES = ("DynamicCache", "StaticCache", "generate")


class HandwrittenDecoder(Handwritten):
    def __init__(self, row, loops, **decoder):
        super().__init__(row.workload, row.contestant, loops)
        self._decoder = decoder

    def load(self):
        self._loops.ask(self._key, {"decoder": self._decoder})


def compare(model, options):
    benchmark = registry.require_benchmark("macro", f"hf:{model}")
    asked = {"mode": "decode", "framework": "torch", "sequence_length": options.context}
    asked |= {"budget": options.budget, "replicates": options.replicates}
    given = {name: Given([str(value)]) for name, value in asked.items()}
    [planned] = benchmark.plan(benchmark.read(given), Planning())
    rows = [own := planned.rows[0]]
    with side_by_side.new_pool() as pool, contextlib.ExitStack() as stack, threadpool_limits(1):
        for route in ROUTES:
            loops = stack.enter_context(
                contextlib.closing(HandwrittenLoops(lambda _: "by_decoding"))
            )
            rival = HandwrittenDecoder(
                own, loops, model=model, context=options.context, route=route
            )
            rows.append(
                dataclasses.replace(own, entry=replace(own.entry, name=route), workload=rival)
            )
        ours, *others = summarise(*Measurer(pool).measure(dataclasses.replace(planned, rows=rows)))
    cells = [
        ratio_with_interval(paired_ratio(ours.timing.medians_s, other.timing.medians_s))
        for other in others
    ]
    print(
        f"| {model} | {duration(ours.timing.time_s.value, 3)} | {' | '.join(cells)} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--budget", type=float, default=4)
    parser.add_argument("--replicates", type=int, default=4)
    options = parser.parse_args()
    print(f"| model | dlbench | over {' | over '.join(ROUTES)} |")
    for model in options.model.split(","):
        compare(model, options)


if __name__ == "__main__":
    main()
