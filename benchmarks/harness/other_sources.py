"""A Keras file's and an encoder-decoder's time and memory in dlbench, over a hand-written script's.

The targets are 1.05 and 1.15.
"""

import argparse
import contextlib
import dataclasses

import side_by_side
from module_fidelity import HandwrittenRuntime
from msgspec.structs import replace
from side_by_side import HandwrittenLoops
from threadpoolctl import threadpool_limits

from dlbench.engine.measuring import Measurer
from dlbench.options import Given
from dlbench.results.rows import summarise
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning


class HandwrittenDecoder(HandwrittenRuntime):
    def load(self):
        self._loops.ask(self._key, {"decoder": self._route})


def rival_of(row, loops):
    job = row.workload.job
    if job.form == "keras":
        route = {"backend": row.entry.framework, "path": job.path, "batch": job.batch_size}
        return HandwrittenRuntime(row, loops, {**route, "training": job.training})
    sizes = {"context": job.sequence_length, "output_length": row.entry.parameters["output_length"]}
    return HandwrittenDecoder(row, loops, {"model": row.entry.benchmark, **sizes})


def compare(planned, script):
    with side_by_side.new_pool() as pool, contextlib.closing(HandwrittenLoops(script)) as loops:
        rows = []
        for row in planned.rows:
            entry = replace(row.entry, baseline=len(rows))
            rows.append(dataclasses.replace(row, entry=entry, workload=rival_of(row, loops)))
            rows.append(dataclasses.replace(row, entry=entry))
        with threadpool_limits(1):
            found = summarise(*Measurer(pool).measure(dataclasses.replace(planned, rows=rows)))
    for ours, theirs in zip(found[1::2], found[::2], strict=True):
        cells = [ours.entry.benchmark, ours.entry.parameters["mode"], ours.entry.label]
        cells.append(side_by_side.describe(ours, theirs))
        if ours.ratio:
            cells.append(
                f"{ours.timing.peak_resident_bytes / theirs.timing.peak_resident_bytes:.2f}"
            )
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="a .keras file of a classifier, or hf:NAME")
    parser.add_argument("--batch-size", default="1")
    parser.add_argument("--mode", default="infer,train", help="of a Keras file")
    side_by_side.add_options(parser, budget_s=5)
    parser.set_defaults(framework="tensorflow,torch,jax")
    options = parser.parse_args()
    print("| model | mode | contestant | dlbench | by hand | ratio | memory |")
    for model in options.models:
        names = ["framework", "mode", "budget", "replicates", "batch_size"]
        asked, is_keras = {name: getattr(options, name) for name in names}, model.endswith(".keras")
        asked |= {} if is_keras else {"mode": "decode", "framework": "torch"}
        benchmark = registry.require_benchmark("macro", model)
        given = benchmark.read({name: Given([str(value)]) for name, value in asked.items()})
        for planned in benchmark.plan(given, Planning()):
            compare(planned, ("by_keras" if is_keras else "by_encoder_decoder").format)


if __name__ == "__main__":
    main()
