"""Runs the calibration's trials into a folder, skipping those that it has. Then see tally.py."""

import argparse
import functools
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from peers import TOOLS
from rivals import ONE_THREAD, beside_rivals
from workloads import KINDS

HERE = Path(__file__).parent
CPUS = sorted(os.sched_getaffinity(0))
# The difference that each condition has a target for is really there. See tally.py for the other.
REAL = {"idle": "plus3", "load": "plus10"}
GATE_CASES = 20


def machine(condition):
    return beside_rivals(CPUS, 0.5 if condition == "load" else 0)


def each(trial, count, side_by_side):
    """One trial at a time on the whole machine or, to save time, one on each processor."""
    lanes = [[cpu] for cpu in CPUS] if side_by_side else [CPUS]
    numbers = iter(range(count))

    def work(cpus):
        os.sched_setaffinity(0, cpus)  # Of this thread, and so of what it starts.
        for number in numbers:
            trial(number)

    with ThreadPoolExecutor(len(lanes)) as threads:
        list(threads.map(work, lanes))


def dlbench(path, *words, benchmark=HERE / "workloads.py", threads=1, **variables):
    if path.exists():
        return
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    command = [sys.executable, "-m", "dlbench", "micro", benchmark, f"--threads={threads}"]
    command += [*words, f"--seed={random.randrange(2**31)}", f"--output={partial}"]
    began = time.monotonic()
    subprocess.run(command, env={**os.environ, **variables}, check=True, capture_output=True)
    path.with_suffix(".wall").write_text(str(time.monotonic() - began))
    partial.rename(path)


def sides(number, *labels):
    kind = KINDS[number % len(KINDS)]
    framework = "torch" if kind == "conv" else "numpy"
    return [f"--param=kind={kind}", *(f"--framework={label}={framework}" for label in labels)]


def verdicts(folder):
    def trial(condition, number):
        words = sides(number, "base", "same", REAL[condition])
        dlbench(folder / f"{condition}-{number}.jsonl", *words, "--budget=5")

    for condition in REAL:
        with machine(condition):
            each(functools.partial(trial, condition), 40, condition == "load")


def peers(folder):
    def trial(condition, number):
        for tool in TOOLS:
            if not (path := folder / f"{tool}-{condition}-{number}.json").exists():
                path.write_text(json.dumps([peer_side(tool, number) for _ in "ab"]))

    for condition in REAL:
        with machine(condition):
            each(functools.partial(trial, condition), 12, condition == "load")


def peer_side(tool, number):
    command = [sys.executable, HERE / "peers.py", tool, KINDS[number % len(KINDS)], "5"]
    cpu = str(min(os.sched_getaffinity(0)))  # Pinned, as dlbench's workers are.
    return json.loads(subprocess.check_output(["taskset", "-c", cpu, *command], env=ONE_THREAD))


def gate(folder):
    numbers = "--param=number=" + ",".join(map(str, range(GATE_CASES)))
    words = [numbers, "--framework=numpy", "--budget=0.25", "--replicates=5", "--wait-for-quiet=20"]

    def trial(number):
        dlbench(folder / f"gate-same-{number}.jsonl", *words)
        dlbench(folder / f"gate-old-{number}.jsonl", *words)
        dlbench(folder / f"gate-slowed-{number}.jsonl", *words, SLOWED=str(number % GATE_CASES))

    each(trial, 20, side_by_side=True)


def drift(folder):
    """The same GEMMs again and again, with no wait for a quiet moment."""
    words = ["--shape=256x256x256,1024x1024x1024,1760x32x1760", "--framework=numpy,torch"]
    for number in range(20):
        for threads in (1, 2):
            path = folder / f"drift-{threads}-{number}.jsonl"
            dlbench(path, *words, "--budget=0.5", benchmark="gemm", threads=threads)


def quick(folder):
    for number in range(12):
        for start in ("fresh", "fork"):
            words = [*sides(number, "base", "same"), "--budget=2", f"--start={start}"]
            dlbench(folder / f"{start}-{number}.jsonl", *words)


def main():
    parts = {part.__name__: part for part in (verdicts, peers, quick, gate, drift)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", default=",".join(parts))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.parts.split(","):
        parts[name](options.folder.absolute())


if __name__ == "__main__":
    main()
