"""Verdicts beside busy loops, against those of the idle machine. Target: none contradicts them.

Each result file is judged twice: as it is, and without its records of waiting.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from msgspec.structs import replace

from dlbench.results.reader import ResultFile
from dlbench.results.rows import summarise

COMMAND = "micro gemm --shape 256x256x256 --framework numpy,torch,tensorflow --start fork"


@contextlib.contextmanager
def busy_loops(count):
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def measure(folder, threads, rivals, number):
    """A run that the folder already has is kept, so the trials can be resumed."""
    path = folder / f"threads{threads}-rivals{rivals}-{number}.jsonl"
    words = [*COMMAND.split(), "--budget=1", f"--threads={threads}", f"--seed={number}"]
    command = [sys.executable, "-m", "dlbench", *words, f"--output={path}"]
    if not path.exists():
        with busy_loops(rivals):
            subprocess.run(command, check=True, capture_output=True)
    [group] = ResultFile(path, print).groups()
    return group


def unaware(group):
    def of_replicate(replicate):
        return replace(replicate, turns=[replace(turn, load=None) for turn in replicate.turns])

    rows = [replace(row, replicates=list(map(of_replicate, row.replicates))) for row in group.rows]
    return replace(group, rows=rows)


def tally(rows, idle_ratios):
    """A verdict contradicts the idle machine if it is on the other side of its median ratio."""
    counts = Counter()
    for row in rows:
        true = idle_ratios[row.entry.label]
        holds = {"faster": true < 1, "slower": true > 1, "same": abs(true - 1) <= 0.02}
        counts[holds.get(row.verdict)] += 1
    return f"{counts[True]}, {counts[False]}, {counts[None]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    groups = defaultdict(list)
    for number in range(options.runs):
        for rivals in (0, 1, 2):
            groups[rivals].append(measure(options.folder, options.threads, rivals, number))
    idle = defaultdict(list)
    for row in (row for group in groups[0] for row in summarise(group)[1:]):
        idle[row.entry.label].append(row.ratio.value)
    idle_ratios = {label: statistics.median(own) for label, own in idle.items()}
    print("Idle ratios:", ", ".join(f"{label} {ratio:.2f}" for label, ratio in idle_ratios.items()))
    print("| rivals | contended | agree, contradict, unclear | spoiled | the same, unaware |")
    for rivals, own in groups.items():
        rows = [row for group in own for row in summarise(group)[1:]]
        before = [row for group in own for row in summarise(unaware(group))[1:]]
        share = statistics.median(row.timing.contended for row in rows)
        cells = [rivals, f"{share:.1%}", tally(rows, idle_ratios)]
        cells += [sum(bool(row.spoiled_by) for row in rows), tally(before, idle_ratios)]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
