"""A model's time on the user's data in dlbench, over a hand-written loop's on the saved file.

The target is within 3%. The loop runs all of the texts in turn, and dlbench only its mix.
"""

import argparse
import contextlib
import csv
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import side_by_side
from module_fidelity import HandwrittenRuntime
from msgspec.structs import replace
from side_by_side import HandwrittenLoops
from threadpoolctl import threadpool_limits

from dlbench.engine.measuring import Measurer
from dlbench.engine.workload import Samples, Sampling
from dlbench.options import Given
from dlbench.results.rows import summarise
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning
from dlbench.workloads.module.saving import folder_name


class OverAll(HandwrittenRuntime):
    """Each of its calls is one pass over the data."""

    def __init__(self, row, loops, route, count):
        super().__init__(row, loops, route)
        self.sampling = Sampling(True, mix=count)

    def sample(self, calls, blocks, timeout_s):
        found = super().sample(calls * self.sampling.mix, blocks, timeout_s)
        return Samples(found.wall_ns, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", help="a CSV file with a column `text`, or a folder of JPEG files")
    side_by_side.add_options(parser, budget_s=6)
    parser.add_argument("--saved", help="a folder that the same command has saved")
    parser.set_defaults(framework="onnxruntime,openvino")
    options = parser.parse_args()
    names = ["framework", "budget", "replicates", "inputs"]
    given = {name: str(getattr(options, name)) for name in names}
    is_table = options.inputs.endswith(".csv")
    count = (
        len(list(csv.DictReader(Path(options.inputs).read_text().splitlines()))) if is_table else 1
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        side_by_side.new_pool() as pool,
        contextlib.closing(HandwrittenLoops(lambda _: "by_saved")) as loops,
    ):
        if not (saved := options.saved):
            words = [
                f"--framework={options.framework}",
                f"--inputs={options.inputs}",
                f"--save={(saved := folder)}",
            ]
            command = [sys.executable, "-m", "dlbench", "macro", f"hf:{options.model}", *words]
            subprocess.run([*command, f"--output={folder}/saving.jsonl"], check=True)
        benchmark = registry.require_benchmark("macro", f"hf:{options.model}")
        given["save"] = f"{folder}/again"
        asked = benchmark.read({name: Given([text]) for name, text in given.items()})
        [planned], rows = benchmark.plan(asked, Planning()), []
        for row in planned.rows:
            entry = replace(row.entry, baseline=len(rows))
            own = f"{saved}/{folder_name(entry.label)}"
            route = {"runtime": entry.framework, "folder": own, "inputs": options.inputs}
            rows.append(
                dataclasses.replace(row, entry=entry, workload=OverAll(row, loops, route, count))
            )
            rows.append(dataclasses.replace(row, entry=entry))
        with threadpool_limits(1):
            found = summarise(*Measurer(pool).measure(dataclasses.replace(planned, rows=rows)))
    for ours, theirs in zip(found[1::2], found[::2], strict=True):
        print(f"| {options.model} | {ours.entry.label} | {side_by_side.describe(ours, theirs)} |")


if __name__ == "__main__":
    main()
