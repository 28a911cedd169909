"""How often `judge` is wrong, how true its short calls are, and how long it takes.

The targets: an equal candidate is called different at most 2 times in 40, and a true 5% is found
at least 36 times. A 128³ GEMM is within 10% of `micro`'s time, and a 32³ one within 30%. Twice the
work reads 1.9 to 2.1. Against ffeb3ad, one candidate takes 0.45 of the time, and a folder 0.3.
Memory stays within six times a problem's inputs and outputs.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import side_by_side
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from dlbench.engine.measuring import Measurer
from dlbench.options import Given
from dlbench.report.numbers import ratio_with_interval
from dlbench.results.rows import summarise
from dlbench.stats.intervals import Estimate, from_logs, paired_ratio
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning

# The slower one repeats one of twenty equal blocks, and so does 5% more of the same work.
BLOCKS = """
import torch
def {name}(x, w):
    y = torch.empty_like(x)
    for block in [*range(20), *range({again})]:
        torch.mm(x[block], w, out=y[block]).tanh_()
    return y
def get_inputs():
    return [torch.rand(20, 32, 256), torch.randn(256, 256) / 16]
"""
RMSNORM = """
import torch
class {name}(torch.nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-5)
def get_inputs():
    return [torch.randn(256, 1024)]
"""
ROTATING = """
import itertools, torch
def benchmark(case):
    m, n, k = map(int, "{shape}".split("x"))
    a, b = torch.empty(m, k), torch.empty(k, n)
    ring = itertools.cycle([(torch.randn(m, k), torch.randn(k, n)) for _ in range(64)])
    def setup():
        new_a, new_b = next(ring)
        return a.copy_(new_a), b.copy_(new_b)
    return setup, torch.mm
"""
PRODUCT = """
import torch
size = 64
reference = lambda a, b: torch.mm(a, b)
get_inputs = lambda: [torch.randn(size, size), torch.randn(size, size)]
"""
TWICE = """
def candidate(a, b):
    reference(a, b)
    return reference(a, b)
"""
# Each of these gives judge more to do between two calls.
PRODUCTS = {
    "plain": PRODUCT,
    "to a number": PRODUCT + "reference = lambda a, b: torch.mm(a, b).sum().item()\n",
}
LARGE = """
import torch
reference = candidate = lambda x: {}
get_inputs = lambda: [torch.rand(4096, 61036) - 0.5]  # 1 GB
"""
# Each one's call, and its inputs and outputs in GB.
LARGE_PROBLEMS = {"ReLU": ("x.relu()", 2), "a sum of each row": ("x.sum(1)", 1)}


@contextlib.contextmanager
def memory_taken():
    """Gives a list that fills with the gigabytes that the whole machine has taken since."""
    before, readings, ended = psutil.virtual_memory().available, [], threading.Event()

    def watch():
        while not ended.wait(0.05):
            readings.append((before - psutil.virtual_memory().available) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        ended.set()


def judge(folder, *words, python=sys.executable):
    command = [python, "-m", "dlbench", "judge", *words, "--format=jsonl"]
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return list(map(json.loads, done.stdout.splitlines())), time.monotonic() - began


def verdicts(folder, options):
    """Each run has both candidates."""
    (folder / "problem.py").write_text(BLOCKS.format(name="reference", again=0))
    for label, again in [("equal", 0), ("slower", 1)]:
        (folder / f"{label}.py").write_text(BLOCKS.format(name="candidate", again=again))
    words = ["problem.py", "equal.py", "slower.py", *(f"--threads={n}" for n in options.threads)]
    runs = [judge(folder, *words)[0][1:] for _ in range(options.runs)]
    for rows in zip(*runs, strict=True):
        ratio = statistics.median(row["ratio"] for row in rows)
        counts = dict(Counter(row["verdict"] for row in rows))
        print(f"{rows[0]['label']}: {counts}, at a median ratio of {ratio:.3f}")


def duration(folder, options):
    """One small PyTorch candidate, beside the dlbench of `--old`."""
    (folder / "rmsnorm.py").write_text(RMSNORM.format(name="Model"))
    (folder / "mine.py").write_text(RMSNORM.format(name="ModelNew"))
    times_s = {sys.executable: [], options.old: []}
    for number in range(options.pairs):
        for python in sorted(times_s, reverse=number % 2):
            times_s[python].append(judge(folder, "rmsnorm.py", "mine.py", python=python)[1])
    ours, theirs = (f"{statistics.mean(own):.1f} s" for own in times_s.values())
    print(f"{ours} against {theirs}: {ratio_with_interval(paired_ratio(*times_s.values()))}")


def problems(folder, options):
    """Shrunk KernelBench problems against themselves, as a folder and in a loop over `--old`."""
    sys.path.append(str(Path(__file__).with_name("mutation")))
    from shrinking import shrunk

    sources = sorted(options.problems.glob("level[123]/*.py"))[:: options.every]
    texts = {f"{path.parent.name}_{path.name}": shrunk(path.read_text()) for path in sources}
    names = [name for name, text in texts.items() if text]
    names = [names[n * len(names) // 100] for n in range(100)] if names[100:] else names
    for part, ending in [("problems", ""), ("mine", "\nModelNew = Model\n")]:
        (folder / part).mkdir()
        for name in names:
            (folder / part / name).write_text(texts[name] + ending)
    with memory_taken() as taken:
        rows, ours_s = judge(folder, "problems", "mine")
    own = [row for row in rows if row["label"] == "mine"]
    print(
        f"{len(names)} problems in {ours_s:.0f} s: {dict(Counter(row['verdict'] for row in own))}"
    )
    quarters = (taken[n * len(taken) // 4 : (n + 1) * len(taken) // 4] for n in range(4))
    print(
        "Median GB in each quarter:", *(f"{statistics.median(q):.2f}" for q in quarters), flush=True
    )
    loop_s = [
        judge(folder, f"problems/{name}", f"mine/{name}", python=options.old)[1]
        for name in names[:: options.loop_every]
    ]
    mean_s = statistics.fmean(loop_s)
    # To first order, these have the scatter that the choice of problems gives the loop's mean.
    logs = [math.log(ours_s / len(names) / mean_s) + 1 - time_s / mean_s for time_s in loop_s]
    share = ratio_with_interval(from_logs(logs))
    print(f"The loop takes {mean_s:.1f} s a problem, on {len(loop_s)}. The folder takes {share}.")


def memory(folder, options):
    for name, (call, size) in LARGE_PROBLEMS.items():
        for file in ("large.py", "mine.py"):
            (folder / file).write_text(LARGE.format(call))
        with memory_taken() as taken:
            rows, time_s = judge(folder, "large.py", "mine.py", "--replicates=1")
        assert all(row["verified"] for row in rows), rows
        print(
            f"{name}: {max(taken):.1f} GB, {max(taken) / size:.1f}×, in {time_s:.0f} s", flush=True
        )


def twice(folder, options):
    (folder / "twice.py").write_text(TWICE)
    for kind, source in PRODUCTS.items():
        (folder / "product.py").write_text(source)
        words = ["product.py", "twice.py", f"--param=size={options.size}", "--threads=1"]
        rows = judge(folder, *words, "--budget=2")[0]
        for once, row in zip(rows[::2], rows[1::2], strict=True):
            ratio = ratio_with_interval(Estimate(row["ratio"], row["ratio_low"], row["ratio_high"]))
            print(f"{kind}, {row['size']}³, {1e6 * once['time_s']:.1f} µs: {ratio}", flush=True)


def planned(command, name, **given):
    benchmark = registry.require_benchmark(command, name)
    options = benchmark.read({name: Given([str(value)]) for name, value in given.items()})
    return benchmark.plan(options, Planning())[0]


def cost(folder, options):
    """PyTorch's GEMM as `judge` times it, interleaved with two loops of `micro`."""
    (folder / "mine.py").write_text("import torch\ncandidate = torch.mm\n")
    print("| GEMM | threads | judged | over new inputs | over the same inputs |")
    with side_by_side.new_pool() as pool, threadpool_limits(1):
        for threads, shape in itertools.product([1, 2], options.shape.split(",")):
            (folder / "rotating.py").write_text(ROTATING.format(shape=shape))
            same = {"framework": "torch", "threads": threads, "budget": 2}
            group = planned("judge", "gemm", candidate=folder / "mine.py", shape=shape, **same)
            loops = [
                planned("micro", str(folder / "rotating.py"), **same).rows[0],
                planned("micro", "gemm", shape=shape, **same).rows[0],
            ]
            rows = [*loops, group.rows[0]]
            [measured] = Measurer(pool).measure(dataclasses.replace(group, rows=rows))
            cells = []
            for place in range(len(loops)):
                rebased = [
                    replace(r, entry=replace(r.entry, baseline=place)) for r in measured.rows
                ]
                judged = summarise(replace(measured, rows=rebased))[-1]
                cells.append(ratio_with_interval(judged.ratio))
            time_us = f"{1e6 * judged.timing.time_s.value:.1f} µs"
            print("", shape, threads, time_us, *cells, "", sep=" | ", flush=True)


def main():
    parts = {part.__name__: part for part in (verdicts, cost, twice, duration, problems, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--threads", nargs=1, default=[])
    parser.add_argument("--shape", default="32x32x32,128x128x128")
    parser.add_argument("--size", default="64")
    parser.add_argument("--old", help="the Python that has another dlbench")
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--problems", type=Path, help="a KernelBench checkout's folder KernelBench")
    parser.add_argument("--every", type=int, default=2, help="takes each n-th problem")
    parser.add_argument("--loop-every", type=int, default=1, help="of those, for the loop")
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
