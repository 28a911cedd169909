"""A hub model's time and memory in dlbench, over the best hand-written script's.

The targets are 1.03 and 1.15.
"""

import argparse
import contextlib
import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import side_by_side
from msgspec.structs import replace
from side_by_side import Handwritten, HandwrittenLoops
from threadpoolctl import threadpool_limits

from dlbench.engine.measuring import Measurer
from dlbench.engine.workload import Verified
from dlbench.options import Given
from dlbench.report.numbers import size
from dlbench.results.rows import summarise
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning

MODELS = "sentence-transformers/all-MiniLM-L6-v2,microsoft/resnet-50"


class HandwrittenRuntime(Handwritten):
    def __init__(self, row, loops, route):
        super().__init__(row.workload, row.contestant, loops)
        self._route = route

    def load(self):
        self._loops.ask(self._key, {"route": self._route})

    def verify(self, number, timeout_s):
        elapsed_ns = super().verify(number, timeout_s).elapsed_ns
        return Verified(elapsed_ns, None, self._loops.ask(self._key, {"memory": True}))


def best_routes(model, batch_size, labels, folder):
    script = Path(__file__).with_name("handwritten") / "race_runtimes.py"
    command = [sys.executable, script, model, batch_size, folder, *labels]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return json.loads(Path(folder, "best.json").read_text())


def compare(model, options):
    benchmark = registry.require_benchmark("macro", f"hf:{model}")
    names = ["framework", "budget", "replicates", "batch_size"]
    asked = benchmark.read({name: Given([str(getattr(options, name))]) for name in names})
    [planned] = benchmark.plan(asked, Planning())
    with (
        tempfile.TemporaryDirectory() as folder,
        side_by_side.new_pool() as pool,
        contextlib.closing(HandwrittenLoops(lambda _: "by_runtime")) as loops,
    ):
        labels = [row.entry.label for row in planned.rows]
        routes, rows = best_routes(model, options.batch_size, labels, folder), []
        for row in planned.rows:
            entry = replace(row.entry, baseline=len(rows))
            rival = HandwrittenRuntime(row, loops, routes[row.entry.label])
            rows.append(dataclasses.replace(row, entry=entry, workload=rival))
            rows.append(dataclasses.replace(row, entry=entry))
        with threadpool_limits(1):
            found = summarise(*Measurer(pool).measure(dataclasses.replace(planned, rows=rows)))
    for ours, theirs in zip(found[1::2], found[::2], strict=True):
        label = ours.entry.label
        cells = [model, label, routes[label]["name"], side_by_side.describe(ours, theirs)]
        if ours.ratio:
            peaks = [row.timing.peak_resident_bytes for row in (ours, theirs)]
            cells += [*map(size, peaks), f"{peaks[0] / peaks[1]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODELS)
    parser.add_argument("--batch-size", default="1")
    side_by_side.add_options(parser, budget_s=5)
    parser.set_defaults(framework="torch,torch:compiled,onnxruntime,openvino")
    options = parser.parse_args()
    print("| model | runtime | by hand | dlbench | by hand | ratio | memory | by hand | ratio |")
    for model in options.model.split(","):
        compare(model, options)


if __name__ == "__main__":
    main()
