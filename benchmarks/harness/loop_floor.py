"""The native loop's time for an empty function, over timeit's. Target: at most 1."""

import json
import statistics
import subprocess
import sys
import timeit

from dlbench import native
from dlbench.report.numbers import ratio_with_interval
from dlbench.stats.intervals import paired_ratio

CALLS, ROUNDS, PROCESSES = 20_000, 90, 8


def empty():
    pass


def measure():
    timer, bound, portable = timeit.Timer(empty), native.loop(), native.loop(portable=True)
    loops = {
        "timeit": lambda: timer.timeit(CALLS) * 1e9,
        "pybind11": lambda: bound.sample(empty, None, CALLS, 1)[0],
        "stable ABI": lambda: portable.sample(empty, None, CALLS, 1)[0],
    }
    names, times = list(loops), {name: [] for name in loops}
    for number in range(ROUNDS):
        for name in names[number % 3 :] + names[: number % 3]:
            times[name].append(loops[name]() / CALLS)
    return {name: statistics.median(values) for name, values in times.items()}


def main():
    command = [sys.executable, __file__, "--one"]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(PROCESSES)]
    times = {name: [run[name] for run in runs] for name in runs[0]}
    for name, time in times.items():
        ratio = ratio_with_interval(paired_ratio(time, times["timeit"]))
        against = "" if name == "timeit" else f", {ratio} of timeit's"
        print(f"{name}: {statistics.median(time):.1f} ns a call{against}")


if __name__ == "__main__":
    print(json.dumps(measure())) if "--one" in sys.argv else main()
