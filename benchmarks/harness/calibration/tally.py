"""Prints the calibration's tables from a folder of trials: `tally.py FOLDER`.

A difference marked * was made by multiplying one side of the A/A trials. Every tool here scales
with its samples, so that is what it would have said of an exact difference.
"""

import itertools
import json
import math
import statistics
import sys
from pathlib import Path

import numpy as np
from peers import TOOLS
from run import REAL
from scipy import stats
from workloads import REPEATS

import dlbench
from dlbench.cli.commands.compare import gate
from dlbench.results.comparison import compare_runs
from dlbench.results.reader import ResultFile
from dlbench.stats.intervals import Estimate, verdict

TRUE = {label: repeats / REPEATS["base"] for label, repeats in REPEATS.items()}


def our_verdict(row, factor=1):
    bounds = (factor * row[name] for name in ("ratio", "ratio_low", "ratio_high"))
    return verdict(Estimate(*bounds), 0.02)


def peer_verdict(tool, sides, factor=1):
    a, b = np.concatenate(sides[0]), factor * np.concatenate(sides[1])
    if tool == "pyperf":  # compare_to --min-speed 1
        ratio, differs = b.mean() / a.mean(), stats.ttest_ind(a, b).pvalue < 0.05
    elif tool == "pytest-benchmark":  # --benchmark-compare-fail=median:2%, either way
        ratio = np.median(b) / np.median(a)
        differs = abs(ratio - 1) > 0.02
    else:  # It gives no verdict: a rank test, with pyperf's floor.
        ratio, differs = np.median(b) / np.median(a), stats.mannwhitneyu(a, b).pvalue < 0.05
    return "same" if not differs or abs(ratio - 1) < 0.01 else "slower" if ratio > 1 else "faster"


def two_seconds(sides):
    """The end of the first side and the start of the second, which a shorter run would have had."""
    first, second = ([(own, round(0.4 * len(own))) for own in side] for side in sides)
    return [own[-count:] for own, count in first], [own[:count] for own, count in second]


def count(words, *wanted):
    words = list(words)
    return f"{sum(word in wanted for word in words)} of {len(words)}"


def found(words, real):
    wrong = words.count("faster")
    return count(words, "slower") + "*" * (not real) + (f" ({wrong} wrong sign)" if wrong else "")


def smallest_found(judge, trials):
    if not trials:
        return "no trials"
    for tenths in range(1, 2000):
        words = [judge(trial, 1 + tenths / 1000) for trial in trials]
        if words.count("slower") >= math.ceil(0.9 * len(words)):
            return f"{tenths / 10:g}%"
    return "over 200%"


def by_label(folder, stem):
    return [{row["label"]: row for row in dlbench.load(p)} for p in folder.glob(f"{stem}-*.jsonl")]


def peer_trials(folder, tool, condition):
    return [json.loads(path.read_text()) for path in folder.glob(f"{tool}-{condition}-*.json")]


def print_verdicts(folder):
    print("| Machine | Tool | A/A called different | Interval holds | 3.1% found | 9.4% found |")
    print("| --- | --- | --- | --- | --- | --- |")
    for condition, real in REAL.items():
        trials = by_label(folder, condition)
        held = [
            count(
                (t[side]["ratio_low"] <= TRUE[side] <= t[side]["ratio_high"] for t in trials), True
            )
            for side in ("same", real)
        ]
        cells = [count((t["same"]["verdict"] for t in trials), "faster", "slower"), "; ".join(held)]
        for side in ("plus3", "plus10"):
            label, factor = (side, 1) if side == real else ("same", TRUE[side])
            cells.append(found([our_verdict(t[label], factor) for t in trials], side == real))
        print(f"| {condition} | dlbench | {' | '.join(cells)} |")
        for tool in TOOLS:
            trials = peer_trials(folder, tool, condition)
            cells = [count((peer_verdict(tool, t) for t in trials), "faster", "slower"), ""]
            for side in ("plus3", "plus10"):
                cells.append(found([peer_verdict(tool, t, TRUE[side]) for t in trials], False))
            print(f"| {condition} | {tool} | {' | '.join(cells)} |")


def print_quick(folder):
    print(
        "\n| At 2 s a side | Smallest found* | A/A called different | Wall time: NumPy, PyTorch |"
    )
    print("| --- | --- | --- | --- |")
    for start in ("fresh", "fork"):
        rows, walls = [], {"numpy": [], "torch": []}
        for path in folder.glob(f"{start}-*.jsonl"):
            rows.append(dlbench.load(path)[1])
            walls[rows[-1]["framework"]].append(float(path.with_suffix(".wall").read_text()))
        times = ", ".join(f"{statistics.median(wall):.1f} s" for wall in walls.values() if wall)
        false = count(map(our_verdict, rows), "faster", "slower")
        print(f"| dlbench, {start} | {smallest_found(our_verdict, rows)} | {false} | {times} |")
    for tool in TOOLS:
        trials = [two_seconds(sides) for sides in peer_trials(folder, tool, "idle")]
        false = count((peer_verdict(tool, sides) for sides in trials), "faster", "slower")
        least = smallest_found(lambda sides, by, tool=tool: peer_verdict(tool, sides, by), trials)
        print(f"| {tool} | {least} | {false} | |")


def read(path):
    file = ResultFile(path, print)
    return file.header, list(file.groups())


def print_drift(folder):
    print("\n| Threads | Intervals that hold 1 | Gate failed | Median interval |")
    for threads in (1, 2):
        runs = [read(path) for path in sorted(folder.glob(f"drift-{threads}-*.jsonl"))]
        compared = [compare_runs(*two).pairs for two in itertools.permutations(runs, 2)]
        if ratios := [pair.shift.ratio() for pairs in compared for pair in pairs]:
            held = statistics.fmean(ratio.low <= 1 <= ratio.high for ratio in ratios)
            failed = statistics.fmean(any(gate(pairs, 0.05)) for pairs in compared)
            width = statistics.median(ratio.high / ratio.value for ratio in ratios)
            print(f"| {threads} | {held:.1%} | {failed:.1%} | a factor of {width:.2f} each way |")


def print_gate(folder):
    print()
    for side in ("same", "slowed"):
        failed, held = [], []
        for path in folder.glob(f"gate-{side}-*.jsonl"):
            if (old := path.with_name(path.name.replace(side, "old"))).exists():
                pairs = compare_runs(read(old), read(path)).pairs
                failing, planted = gate(pairs, 0.05), int(path.stem.split("-")[2]) % len(pairs)
                failed.append(any(failing) if side == "same" else failing[planted])
                held += [(r := pair.shift.ratio()).low <= 1 <= r.high for pair in pairs]
        holding = f"; {count(held, True)} intervals hold 1" * (side == "same")
        print(f"The gate failed {count(failed, True)} with the {side} code{holding}.")


if __name__ == "__main__":
    for table in (print_verdicts, print_quick, print_gate, print_drift):
        table(Path(sys.argv[1]))
