"""Torch7's times in dlbench, over a hand-written Lua script's under `th`. The target is 1.05."""

import argparse
import contextlib
import os
import signal
import subprocess
from pathlib import Path

import side_by_side
from fidelity import CASES
from side_by_side import CPUS, Handwritten

from dlbench.engine.workers.variables import worker_variables
from dlbench.workloads.kernel.cases import kernel_cases
from dlbench.workloads.model.cases import choose_model, model_cases

SCRIPT = Path(__file__).with_name("handwritten") / "by_torch7.lua"


class LuaLoops:
    """The script's processes, one for each replicate, with a worker's variables and processors."""

    def __init__(self):
        self._processes = {}

    def ask(self, key, request):
        if key not in self._processes:
            cpus = ",".join(map(str, CPUS[: key.setup.threads]))
            self._processes[key] = subprocess.Popen(
                ["taskset", "-c", cpus, "th", SCRIPT, str(key.setup.threads)],
                env=worker_variables(key.contestant, key.setup, os.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        process = self._processes[key]
        process.send_signal(signal.SIGCONT)
        line = request if isinstance(request, str) else "time {calls} {blocks}".format(**request)
        print(line, file=process.stdin, flush=True)
        times_s = list(map(float, process.stdout.readline().split()))
        process.send_signal(signal.SIGSTOP)
        return times_s

    def close(self):
        for process in self._processes.values():
            process.kill()
            process.wait()


class HandwrittenLua(Handwritten):
    def load(self):
        own = self._workload
        if hasattr(own, "network"):
            self._loops.ask(self._key, f"load {own.network.name} {own.task.batch_size} backward")
        else:
            self._loops.ask(self._key, f"load {own.name} {own.spec[0][0]} {own.job.pass_name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8, help="of the models")
    side_by_side.add_options(parser, budget_s=2)
    options = parser.parse_args()
    threads = {"threads": [options.threads]}
    cases = [
        kernel_cases(name, [spec], {**threads, "pass": [way]})[0]
        for name in ("gemm", "conv", "batchnorm")
        for spec, way in CASES[name]
    ]
    sweeps = {**threads, "batch_size": [options.batch_size]}
    cases += [model_cases(choose_model(name), sweeps)[0] for name in ("fcn5", "alexnet", "resnet")]
    for case in cases:
        with side_by_side.new_pool() as pool, contextlib.closing(LuaLoops()) as loops:
            [(ours, theirs, _)] = side_by_side.race(
                case,
                "torch7",
                lambda row, loops=loops: HandwrittenLua(row.workload, row.contestant, loops),
                side_by_side.read_limits(options),
                pool,
            )
        print(f"| {ours.entry.case} | {side_by_side.describe(ours, theirs)} |", flush=True)


if __name__ == "__main__":
    main()
