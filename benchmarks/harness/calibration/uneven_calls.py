"""Does each command count the calls that are slow now and then? It can be resumed.

Every 3rd, 30th or 300th call does extra work, such that the mean is 30% up. The period 0 stands
for equal code. Each trial has default options, on one thread.
Targets: of 40 runs, 36 are `slower` and none is cleared; at most 4 part equal code.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rivals import beside_rivals

CPUS = sorted(os.sched_getaffinity(0))
LIBRARY = """
import itertools
calls = itertools.count(1)

def work(period={period}):
    for _ in range(round(10 + 3 * period) if period and next(calls) % period == 0 else 10):
        sum(range({size}))
    return 0
"""
FILES = {
    "bench.py": "from library import work\ndef benchmark(case):\n    return work",
    "test_speed.py": "from library import work\ndef test(benchmark):\n    benchmark(work)",
    "net.py": """
import torch
from library import work

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) + work()

def get_init_inputs():
    return [4, 4]

def get_inputs():
    return [torch.randn(1, 4)]
""",
    "reference.py": """
import numpy as np
from library import work

def reference(x):
    return x + 1 + work(0)

def get_inputs():
    return [np.random.randn(16).astype("f4")]
""",
    "candidate.py": "from library import work\ndef candidate(x):\n    return x + 1 + work()",
    "in_process.py": """
import json, dlbench
from library import work

for row in dlbench.compare({"old": lambda: work(0), "new": lambda: work()}).rows:
    print(json.dumps(row))
""",
}
GATE = ["--fail-on-regression=5", "--threads=1"]
REVISIONS = ["--revision=HEAD^,HEAD", *GATE]
APART = ["--framework=numpy", "--threads=1", "--replicates=5", "--wait-for-quiet=5"]


def git(folder, *words):
    names = ["-c", "user.name=benchmark", "-c", "user.email=none"]
    return subprocess.check_output(["git", *names, *words], cwd=folder, text=True).strip()


def make_repository(folder, period, size):
    """The last of its commits brings the slow calls."""
    git(folder, "init", "--quiet")
    for name, text in {**FILES, ".gitignore": "*.jsonl\nresults\n__pycache__"}.items():
        (folder / name).write_text(text + "\n")
    for own in (0, 0, 0, period):
        (folder / "library.py").write_text(LIBRARY.format(period=own, size=size))
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--allow-empty", "--message=work")


def dlbench(folder, *words):
    command = [sys.executable, "-m", "dlbench", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def outcome(done, comment=""):
    row = json.loads(done.stdout.splitlines()[-1])
    cleared = row["verdict"] in ("faster", "same") or "is ruled out" in comment
    return {**row, "failed": done.returncode == 1, "cleared": cleared}


def gated(*words):
    def trial(folder):
        seed = f"--seed={random.randrange(2**31)}"
        done = dlbench(folder, *words, seed, "--output=run.jsonl", "--format=jsonl")
        return outcome(done, dlbench(folder, "report", "run.jsonl", "--format=markdown").stdout)

    return trial


def in_process(folder):
    command = [sys.executable, "in_process.py"]
    found = outcome(subprocess.run(command, cwd=folder, capture_output=True, text=True))
    return {**found, "failed": None}


def two_files(folder):
    for name, commit in {"new": "HEAD", "old": "HEAD^"}.items():
        git(folder, "checkout", "--quiet", commit)
        dlbench(folder, "micro", "bench.py", *APART, f"--output={name}.jsonl")
    return outcome(dlbench(folder, "compare", "old.jsonl", "new.jsonl", GATE[0], "--format=jsonl"))


def bisect(folder):
    done = dlbench(folder, "bisect", "HEAD~3", "HEAD", "--", "micro", "bench.py", "--threads=1")
    found = done.stdout.splitlines()[-1] == git(folder, "rev-parse", "HEAD")
    cleared = done.stdout.startswith("No regression")
    return {"verdict": "slower" if found else None, "failed": found, "cleared": cleared}


COMMANDS = {
    "micro": gated("micro", "bench.py", *REVISIONS),
    "pytest": gated("pytest", "test_speed.py", *REVISIONS),
    "macro": gated("macro", "net.py", *REVISIONS),
    "judge": gated("judge", "reference.py", "candidate.py", *GATE),
    "bisect": bisect,
    "dlbench.compare": in_process,
    "compare": two_files,
}


def run_trials(options, command, period):
    numbers = iter(range(options.trials))

    def work(cpus):
        os.sched_setaffinity(0, cpus)  # Of this thread, and so of what it starts.
        for number in numbers:
            if not (path := path_of(number)).exists():
                (folder := path.with_suffix(f".{os.getpid()}")).mkdir()
                make_repository(folder, period, options.size)
                path.write_text(json.dumps(COMMANDS[command](folder)))

    def path_of(number):
        return options.folder / f"{command}-{period}-{options.rivals}-{number}.json"

    lanes = [[cpu] for cpu in CPUS] if options.each_core else [CPUS]
    with ThreadPoolExecutor(len(lanes)) as threads:
        list(threads.map(work, lanes))
    return [json.loads(path_of(number).read_text()) for number in range(options.trials)]


def summary(found):
    ratios = [trial["ratio"] for trial in found if trial.get("ratio")]
    return [
        len(found),
        *(sum(trial["verdict"] == word for trial in found) for word in ("slower", "faster")),
        "" if found[0]["failed"] is None else sum(trial["failed"] for trial in found),
        sum(trial["cleared"] for trial in found),
        f"{statistics.median(ratios):.2f}" if ratios else "",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--commands", default=",".join(COMMANDS))
    parser.add_argument("--periods", default="3,30,300,0")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--size", type=int, default=4000, help="a call sums ten times as many")
    parser.add_argument("--rivals", type=float, default=0, help="their share of each core's time")
    parser.add_argument("--each-core", action="store_true", help="a trial on each at once")
    options = parser.parse_args()
    options.folder = options.folder.absolute()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Command | Period | Runs | Slower | Faster | Gate fails | Cleared | Median ratio |")
    with beside_rivals(CPUS, options.rivals):
        for command in options.commands.split(","):
            for period in map(int, options.periods.split(",")):
                cells = [command, period, *summary(run_trials(options, command, period))]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
