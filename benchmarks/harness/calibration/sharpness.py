"""How sharp and how quick verdicts are, beside an older dlbench that is installed apart.

Each part runs the two in alternation into a folder, and prints a table. It can be resumed.
Targets: of 40 runs, 36 find 1% and at most 4 part equals; 93% of the GEMM intervals hold.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rivals import beside_rivals

from dlbench.report.numbers import ratio_with_interval
from dlbench.stats.intervals import paired_ratio

PLANTED = Path(__file__).with_name("planted.py")
CPUS = sorted(os.sched_getaffinity(0))
WORKS = {"matmul": "numpy", "linear": "torch", "python": "numpy"}
FINE = ["--threads=1", "--margin=0.3"]
LAYOUT_SUITE = """
[contestants.a]
framework = "numpy"
[contestants.a_label_that_is_a_good_deal_longer_than_the_first]
framework = "numpy"
[contestants.variable]
framework = "numpy"
env = {{ UNUSED = "{padding}" }}
[contestants.path]
framework = "numpy"
python = "{python}"
[[benchmark]]
micro = "{file}"
param = {{ work = "{work}" }}
"""


class Trials:
    def __init__(self, options):
        self.folder, self.options = options.folder.absolute(), options
        self.pythons = {"new": sys.executable, **({"old": options.old} if options.old else {})}

    def run(self, name, version, *words):
        """The rows, and the wall time."""
        if not (path := self.folder / f"{name}-{version}.json").exists():
            command = [self.pythons[version], "-m", "dlbench", *words, "--format=jsonl"]
            command += [f"--seed={random.randrange(2**31)}", f"--output={path}l"]
            Path(f"{path}l").unlink(missing_ok=True)
            began = time.monotonic()
            done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
            rows = list(map(json.loads, done.stdout.splitlines()))
            path.write_text(json.dumps([rows, time.monotonic() - began]))
        return json.loads(path.read_text())

    def each(self, name, words_of, pinned=False):
        """By version. The old one takes part in every `--old-every`-th trial."""
        numbers, found = iter(range(self.options.trials)), defaultdict(dict)

        def work(cpus):
            os.sched_setaffinity(0, cpus)  # Of this thread, and so of what it starts.
            for number in numbers:
                for version in self.pythons:
                    if version == "new" or number % self.options.old_every == 0:
                        words = words_of(number, self.pythons[version])
                        found[version][number] = self.run(f"{name}-{number}", version, *words)

        lanes = [[cpu] for cpu in CPUS] if pinned and self.options.each_core else [CPUS]
        with ThreadPoolExecutor(len(lanes)) as threads:
            list(threads.map(work, lanes))
        return found


def count(runs, place, *verdicts):
    return f"{sum(rows[place]['verdict'] in verdicts for rows, _ in runs.values())} of {len(runs)}"


def half_width(runs):
    ratios = [row for rows, _ in runs.values() for row in rows if row["ratio_low"]]
    return f"{statistics.median((r['ratio_high'] / r['ratio']) - 1 for r in ratios):.2%}"


def wall_ratio(found):
    pairs = [(found["new"][number][1], old[1]) for number, old in found["old"].items()]
    return ratio_with_interval(paired_ratio(*zip(*pairs, strict=True))) if pairs else ""


def wall(runs):
    return f"{statistics.median(seconds for _, seconds in runs.values()):.1f} s"


def percent(trials):
    print("| Work | Version | 1% found | Wrong sign | Equal called different | Median half-width |")
    for work, framework in WORKS.items():
        words = ["micro", PLANTED, f"--param=work={work}", "--budget=2", *FINE]
        words += [f"--framework={label}={framework}" for label in ("base", "same", "slower")]
        for version, runs in trials.each(work, lambda *_, words=words: words, True).items():
            cells = [count(runs, 2, "slower"), count(runs, 2, "faster")]
            cells += [count(runs, 1, "faster", "slower"), half_width(runs)]
            print(f"| {work} | {version} | {' | '.join(cells)} |", flush=True)


def layout(trials):
    def words_of(number, python):
        link = trials.folder / f"{'x' * number}-{Path(python).parents[1].name}"
        if not link.exists():
            link.symlink_to(Path(python).parents[1])
        about = {"padding": "x" * (1 + 3 * number), "python": link / "bin" / Path(python).name}
        text = LAYOUT_SUITE.format(
            **about, file=PLANTED.absolute(), work=("small", "python")[number % 4 == 3]
        )
        (suite := link.with_name(link.name + ".toml")).write_text(text)
        return ["run", suite, "--budget=1", *FINE]

    print("| Version | Called different: by a label | A variable | A path | Median half-width |")
    for version, runs in trials.each("layout", words_of, True).items():
        cells = [count(runs, place, "faster", "slower") for place in (1, 2, 3)]
        print(f"| {version} | {' | '.join(cells)} | {half_width(runs)} |", flush=True)


def gemm(trials):
    words = ["micro", "gemm", "--framework=numpy,torch,tensorflow,mxnet"]
    found = trials.each("gemm", lambda *_: words)
    print("| Version | Runs | Wall time | Median half-width | Intervals that hold the median |")
    for version, runs in found.items():
        ratios = [
            own for own in zip(*(rows for rows, _ in runs.values()), strict=True) if own[0]["ratio"]
        ]
        middles = [statistics.median(row["ratio"] for row in ratio) for ratio in ratios]
        held = [
            row["ratio_low"] <= middle <= row["ratio_high"]
            for ratio, middle in zip(ratios, middles, strict=True)
            for row in ratio
            if row["ratio_low"]  # A contended ratio has no interval.
        ]
        cells = [version, len(runs), wall(runs), half_width(runs), f"{sum(held)} of {len(held)}"]
        print(f"| {' | '.join(map(str, cells))} |")
        for own in ratios if version == "new" else []:
            values = [row["ratio"] for row in own]
            print(f"  {own[0]['shape']} {own[0]['label']}: {min(values):.2f} to {max(values):.2f}")
    print(f"Wall time, new over old: {wall_ratio(found)}")


def cases(trials):
    words = ["micro", PLANTED, "--param=work=linear", "--param=n=0,1,2,3,4,5,6,7,8,9"]
    found = trials.each("cases", lambda *_: [*words, "--framework=a=torch,b=torch"])
    for version, runs in found.items():
        print(f"| {version} | {wall(runs)} | {half_width(runs)} |")
    print(f"Wall time, new over old: {wall_ratio(found)}")


def main():
    parts = {part.__name__: part for part in (percent, layout, gemm, cases)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--old", help="the Python that has the older dlbench")
    parser.add_argument("--old-every", type=int, default=1)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument(
        "--each-core", action="store_true", help="a one-thread trial on each at once"
    )
    parser.add_argument("--rivals", type=float, default=0, help="their share of each core's time")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with beside_rivals(CPUS, options.rivals):
        parts[options.part](Trials(options))


if __name__ == "__main__":
    main()
