"""The gate and `bisect`, on generated repositories. The gate runs beside pytest-benchmark's own.

Targets: at 5%, with 20 benchmarks, at most 2 of 40 runs of identical code fail, and at least 36
catch a slowdown of 10% in one. Among 32 commits, `bisect` finds one 9 times in 10, in two minutes.
"""

import argparse
import contextlib
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dlbench.results.collection import read_source
from dlbench.results.gate import judge_run

REPEATS = 10  # Of its operation, in each function. One more makes it 10% slower.
OPERATIONS = {
    "matmul": "a @ a",
    "matvec": "a @ a[0]",
    "solve": "np.linalg.solve(a, a[0])",
    "cholesky": "np.linalg.cholesky(a)",
    "transpose": "a.T.copy()",
    "exp": "np.exp(x)",
    "tanh": "np.tanh(x)",
    "add": "x + x",
    "small_add": "x[:64] + x[:64]",
    "mean": "x.mean()",
    "cumsum": "np.cumsum(x)",
    "sort": "np.sort(x)",
    "argmax": "x.argmax()",
    "fft": "np.fft.rfft(x)",
    "where": "np.where(x > 0.5, x, 0)",
    "histogram": "np.histogram(x, 16)[0]",
    "python_sum": "sum(n * n for n in range(300))",
    "python_dict": "{n: str(n) for n in range(100)}",
    "python_sort": "sorted(range(500), key=abs, reverse=True)",
    "json": "json.loads(json.dumps(list(range(200))))",
}
INPUTS = """import numpy as np
import pytest

import shop

x = np.random.default_rng(0).random(8192)
a = np.eye(64) + x[:4096].reshape(64, 64).T @ x[:4096].reshape(64, 64)
"""
TESTS = f"""{INPUTS}

@pytest.mark.parametrize("name", {list(OPERATIONS)})
def test_speed(benchmark, name):
    assert benchmark(getattr(shop, name + "_"), x, a) is not None
"""
BENCH = (
    INPUTS.replace("import pytest\n", "")
    + """

def benchmark(case):
    return lambda: shop.matmul_(x, a)
"""
)
RIVAL = "import numpy as np\nx = np.ones(1 << 22)\nwhile True:\n    x += 1\n    sum(range(50_000))"


def library(slowed=None, remark=""):
    functions = [
        f"def {name}_(x, a):\n    for _ in range({REPEATS + (name == slowed)}):\n"
        f"        result = {operation}\n    return result\n"
        for name, operation in OPERATIONS.items()
    ]
    return "\n\n".join([f"import json\n\nimport numpy as np\n{remark}", *functions])


class Repository:
    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "tests").mkdir()
        (self.folder / "tests/test_speed.py").write_text(TESTS)
        (self.folder / "bench.py").write_text(BENCH)
        others = "-p no:hypothesispytest -p no:xdist -p no:anyio"  # They only slow its start.
        (self.folder / "pytest.ini").write_text(f"[pytest]\npythonpath = .\naddopts = {others}\n")
        (self.folder / ".gitignore").write_text(".*\nresults\n__pycache__\n")
        self.git("init", "--quiet")

    def run(self, *words):
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True)

    def git(self, *words):
        done = self.run("git", "-c", "user.name=dlbench", "-c", "user.email=none", *words)
        done.check_returncode()
        return done.stdout.strip()

    def commit(self, source):
        (self.folder / "shop.py").write_text(source)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Edit")
        return self.git("rev-parse", "HEAD")

    def python(self, *words):
        return self.run(sys.executable, "-m", *words)


def by_dlbench(repository, base, commits, budget_s):
    """For each commit, the benchmarks that fail the gate; None if it judged nothing.

    One run has both commits, to save time. Each is gated by itself, as if it ran alone.
    """
    output, revisions = repository.folder / ".run.jsonl", ",".join([base, *commits])
    output.unlink(missing_ok=True)
    options = [
        "--fail-on-regression=5",
        "--threads=1",
        f"--budget={budget_s}",
        f"--output={output}",
    ]
    done = repository.python("dlbench", "pytest", "tests", f"--revision={revisions}", *options)
    rows = read_source(output, print).rows
    assert [row.status for row in rows] == ["ok"] * 3 * len(OPERATIONS), done.stderr
    gates = [judge_run([r for r in rows if r.entry.label in (base, commit)]) for commit in commits]
    return [
        {row.entry.parameters["test"] for row in gate.regressions} if gate.judged else None
        for gate in gates
    ]


def by_pytest_benchmark(repository, commit, budget_s, *words):
    repository.git("checkout", "--quiet", commit)
    done = repository.python("pytest", "tests", f"--benchmark-max-time={budget_s}", *words)
    assert f"{len(OPERATIONS)} passed" in done.stdout or "has failed" in done.stderr, done.stdout
    found = re.findall(r"(test_speed\S+) .*Field '(\w+)' has failed", done.stdout + done.stderr)
    return {
        f"pytest-benchmark, {field}:5%": {test for test, own in found if own == field}
        for field in ("min", "median")
    }


@contextlib.contextmanager
def beside(machine):
    rival = subprocess.Popen([sys.executable, "-c", RIVAL]) if machine == "rival" else None
    try:
        yield
    finally:
        if rival:
            rival.kill()
            rival.wait()


def gate(repository, options):
    base, same = repository.commit(library()), repository.commit(library())
    slowed = {f"test_speed[{name}]": repository.commit(library(name)) for name in OPERATIONS}
    against = ["--benchmark-compare", "--benchmark-compare-fail", "min:5%", "median:5%"]
    print(
        "| machine | tool | identical code fails | 10% caught | with another blamed | no verdict |"
    )
    print("| --- | --- | --: | --: | --: | --: |")
    for machine in options.machines.split(","):
        counts = {}
        with beside(machine):
            for trial in range(options.trials or 40):
                test, slow = list(slowed.items())[trial % len(slowed)]
                by_pytest_benchmark(repository, base, options.budget, "--benchmark-save=base")
                peers = [
                    by_pytest_benchmark(repository, commit, options.budget, *against)
                    for commit in (same, slow)
                ]
                ours = by_dlbench(repository, base, (same, slow), options.budget)
                for commit, own_failing, theirs in zip((same, slow), ours, peers, strict=True):
                    found = {"dlbench": own_failing, **theirs}
                    for tool, failing in found.items():
                        own, named = counts.setdefault(tool, Counter()), failing or set()
                        own["false"] += commit == same and bool(named)
                        own["caught"] += commit == slow and test in named
                        own["others"] += commit == slow and bool(named - {test})
                        own["none"] += failing is None
                print(machine, trial + 1, test, *ours, *map(dict, counts.values()), file=sys.stderr)
        for tool, own in counts.items():
            cells = [f"{own[name]} of {trial + 1}" for name in ("false", "caught", "others")]
            print(f"| {machine} | {tool} | {' | '.join(cells)} | {own['none']} |", flush=True)


def bisect(repository, options):
    print("| slow commit | answer | seconds |\n| --: | --- | --: |")
    for trial in range(options.trials or 10):
        first_slow = random.Random(trial).randint(1, 32)
        commits = [
            repository.commit(library("matmul" if n >= first_slow else None, "# Edited.\n" * n))
            for n in range(33)
        ]
        began = time.monotonic()
        done = repository.python("dlbench", "bisect", commits[0], "HEAD", "--", "micro", "bench.py")
        last = done.stdout.splitlines()[-1]
        answer = "right" if last == commits[first_slow] else done.stdout.splitlines()[0]
        answer = f"WRONG: {answer}" if done.returncode == 0 and answer != "right" else answer
        print(f"| {first_slow} | {answer} | {time.monotonic() - began:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["gate", "bisect"])
    parser.add_argument("--trials", type=int, help="default: 40 for the gate, and 10 for bisect")
    parser.add_argument("--machines", default="idle,rival")
    parser.add_argument("--budget", type=float, default=1, help="seconds a benchmark, in each tool")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"gate": gate, "bisect": bisect}[options.part](Repository(folder), options)


if __name__ == "__main__":
    main()
