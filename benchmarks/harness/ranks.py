"""The all-reduce against a hand-written loop (target: 1.05), and a step's split on a slow link."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import side_by_side
from namespaces import ADDRESSES, TwoHosts
from side_by_side import CPUS, Handwritten, HandwrittenLoops

import dlbench
from dlbench.engine.cluster.layout import Cluster
from dlbench.engine.plan import Case
from dlbench.report.numbers import duration
from dlbench.specs.settings import WorkerSetup
from dlbench.workloads.allreduce.workload import AllReduceWorkload


class HandwrittenSum(Handwritten):
    def load(self):
        spec = {"elements": self._workload.elements, "second_cpu": CPUS[1]}
        self._loops.ask(self._key, {"kernel": "allreduce", "backward": False, "spec": spec})


def fidelity(options):
    print("| Floats | dlbench | By hand | Ratio |\n| --: | --- | --- | --- |")
    with side_by_side.new_pool() as pool:
        for elements in map(int, options.elements.split(",")):
            workload = AllReduceWorkload(
                elements, "float32", WorkerSetup("cpu", 1), Cluster().lay_out(2)
            )
            with contextlib.closing(HandwrittenLoops(lambda framework: "by_gloo")) as loops:
                [(ours, theirs, _)] = side_by_side.race(
                    Case("allreduce", {"size": elements}, workload),
                    "torch",
                    lambda row, loops=loops: HandwrittenSum(row.workload, row.contestant, loops),
                    side_by_side.read_limits(options),
                    pool,
                )
            print(f"| {elements:,} | {side_by_side.describe(ours, theirs)} |", flush=True)


def link(options):
    """Needs root."""
    with tempfile.TemporaryDirectory() as folder, TwoHosts() as hosts:
        variables = {**os.environ, **hosts.serve_ssh(folder)}
        Path(folder, "hosts").write_text("\n".join(ADDRESSES))

        def measure(*words):
            output = Path(folder, "out.jsonl")
            output.unlink(missing_ok=True)
            command = [*hosts.on(0), sys.executable, "-m", "dlbench", *words, "--hosts=hosts"]
            command += [f"--framework={options.framework}", "--threads=1", f"--output={output}"]
            subprocess.run(command, cwd=folder, env=variables, check=True, stdout=sys.stderr)
            return dlbench.load(output)

        def both():
            steps = measure("macro", options.model, "--batch-size=64", "--budget=2")
            return steps, measure("comm", "allreduce", f"--size={steps[0]['gradient_bytes']}")

        free_steps, free_sums = both()
        hosts.limit(options.megabits)
        steps, sums = both()
    print("| Framework | Exposed: free, limited | All-reduce: free, limited | Rise over rise |")
    print("| --- | --- | --- | --- |")
    for rows in zip(free_steps, steps, free_sums, sums, strict=True):
        times = [row["communication_s"] for row in rows[:2]] + [row["time_s"] for row in rows[2:]]
        share = (times[1] - times[0]) / (times[3] - times[2])
        print(
            "| {} | {}, {} | {}, {} | {:.2f} |".format(
                rows[0]["label"], *map(duration, times), share
            )
        )


def main():
    parts = {part.__name__: part for part in (fidelity, link)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--elements", default="100000,4194304,16777217")
    parser.add_argument("--megabits", type=int, default=1000)
    parser.add_argument("--model", default="fcn5")
    side_by_side.add_options(parser, budget_s=6)
    parser.set_defaults(framework="torch,tensorflow,mxnet")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
