"""A default run's wall time, over that of another dlbench, and the floor under it.

The floor is the slowest framework's import, once, plus the timed calls.
Targets against ffeb3ad: 0.75 for gemm, 0.5 for minilm and 0.3 again, 0.6 for the others.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dlbench.report.numbers import ratio_with_interval
from dlbench.stats.intervals import paired_ratio

TENSORFLOW, TRANSFORMERS = "import tensorflow", "from transformers import PreTrainedModel"
RUNS = {
    "gemm": ("micro gemm", TENSORFLOW),
    "minilm": ("macro hf:sentence-transformers/all-MiniLM-L6-v2", TRANSFORMERS),
    "distilgpt2": ("macro hf:distilbert/distilgpt2 --mode prefill,decode", TRANSFORMERS),
    "quick": ("run quick", TENSORFLOW),
}


def wall_s(folder, *command):
    variables = {**os.environ, "DLBENCH_CACHE": f"{folder}/cache", "HF_HUB_DISABLE_TELEMETRY": "1"}
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=folder, env=variables)
    return time.perf_counter() - start


def sampling_s(path):
    groups = map(json.loads, path.read_text().splitlines()[1:])
    replicates = [one for group in groups for row in group["rows"] for one in row["replicates"]]
    return sum(sum(turn["wall_ns"]) for one in replicates for turn in one["turns"]) / 1e9


def trial(name, old_python, is_old_first):
    command, importing = RUNS[name]
    with tempfile.TemporaryDirectory() as folder:

        def run(side):
            python = old_python if side == "old" else sys.executable
            return wall_s(folder, python, "-m", "dlbench", *command.split(), "--output", side)

        sides = ["cold", "again"] if name == "minilm" else ["cold"]
        times_s = {
            side: run(side) for side in (["old", *sides] if is_old_first else [*sides, "old"])
        }
        times_s["import"] = wall_s(
            folder, sys.executable, "-c", f"{importing}; import os; os._exit(0)"
        )
        return {**times_s, "sampling": sampling_s(Path(folder, "cold"))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the Python that has the other dlbench")
    parser.add_argument("runs", nargs="+", choices=RUNS)
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    for name in options.runs:
        trials = [trial(name, options.old, number % 2) for number in range(options.pairs)]
        times_s = {side: [found[side] for found in trials] for side in trials[0]}
        print(name, *(f"{side} {statistics.mean(own):.1f} s;" for side, own in times_s.items()))
        times_s["floor"] = [found["import"] + found["sampling"] for found in trials]
        for side in (side for side in ("cold", "again", "floor") if side in times_s):
            ratio = paired_ratio(times_s[side], times_s["old"])
            print(f"  {side}: {ratio_with_interval(ratio)} of the other's time", flush=True)


if __name__ == "__main__":
    main()
