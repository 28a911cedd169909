"""How often `judge` is wrong, what its fresh inputs cost, and how long it takes.

The targets: an equal candidate is called different at most 2 times in 40, a true 5% is found at
least 36 times, one candidate takes at most 20 s, and twenty at most ten times as long as one.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import side_by_side
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from dlbench.engine.measuring import Measurer
from dlbench.options import Given
from dlbench.results.rows import summarise
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning

# The slower one repeats one of twenty equal blocks, and so does 5% more of the same work.
BLOCKS = """
import numpy as np
def {name}(x, w):
    y = np.empty_like(x)
    for block in [*range(20), *range({again})]:
        np.tanh(np.matmul(x[block], w, out=y[block]), out=y[block])
    return y
def get_inputs():
    random = np.random.default_rng()
    return [random.random((20, 32, 256), "f4"), random.standard_normal((256, 256), "f4") / 16]
"""
RMSNORM = """
import torch
class {name}(torch.nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-5)
def get_inputs():
    return [torch.randn(256, 1024)]
"""


def judge(folder, *words):
    command = [sys.executable, "-m", "dlbench", "judge", *words, "--format=jsonl"]
    began = time.monotonic()
    lines = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout
    return list(map(json.loads, lines.splitlines())), time.monotonic() - began


def verdicts(folder, options):
    """Each run has both candidates."""
    (folder / "problem.py").write_text(BLOCKS.format(name="reference", again=0))
    for label, again in [("equal", 0), ("slower", 1)]:
        (folder / f"{label}.py").write_text(BLOCKS.format(name="candidate", again=again))
    words = ["problem.py", "equal.py", "slower.py", f"--threads={options.threads}"]
    runs = [judge(folder, *words)[0][1:] for _ in range(options.runs)]
    for rows in zip(*runs, strict=True):
        ratio = statistics.median(row["ratio"] for row in rows)
        counts = dict(Counter(row["verdict"] for row in rows))
        print(f"{rows[0]['label']}: {counts}, at a median ratio of {ratio:.3f}")


def duration(folder, options):
    (folder / "rmsnorm.py").write_text(RMSNORM.format(name="Model"))
    names = [f"mine{number}.py" for number in range(20)]
    for name in names:
        (folder / name).write_text(RMSNORM.format(name="ModelNew"))
    one_s, many_s = (judge(folder, "rmsnorm.py", *own)[1] for own in (names[:1], names))
    print(f"One candidate: {one_s:.1f} s. Twenty: {many_s:.0f} s, {many_s / one_s:.1f} times that.")


def planned(command, **given):
    benchmark = registry.require_benchmark(command, "gemm")
    options = benchmark.read({name: Given([str(value)]) for name, value in given.items()})
    return benchmark.plan(options, Planning())


def cost(folder, options):
    """PyTorch's GEMM as `judge` times it, interleaved with the loop of `micro` on fixed inputs."""
    (folder / "mine.py").write_text("import torch\ncandidate = torch.mm\n")
    same = {"shape": options.shape, "framework": "torch", "threads": "1,2", "budget": 2}
    judged = planned("judge", candidate=folder / "mine.py", **same)
    print("| case | fresh inputs | the same inputs | ratio |")
    with side_by_side.new_pool() as pool, threadpool_limits(1):
        for group, looped in zip(judged, planned("micro", **same), strict=True):
            loop = looped.rows[0]
            rows = [
                group.rows[0],
                dataclasses.replace(loop, entry=replace(loop.entry, name="loop")),
            ]
            rows = [dataclasses.replace(row, entry=replace(row.entry, baseline=1)) for row in rows]
            ours, theirs = summarise(*Measurer(pool).measure(dataclasses.replace(group, rows=rows)))
            print(f"| {group.id} | {side_by_side.describe(ours, theirs)} |", flush=True)


def main():
    parts = {part.__name__: part for part in (verdicts, cost, duration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shape", default="32x32x32,128x128x128,512x512x512")
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
