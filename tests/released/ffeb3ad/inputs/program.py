"""Uses every public name of the release. It runs in this folder, and prints what it found."""

import importlib
import json
import os
import subprocess
import sys

import dlbench


def command(words):
    brief = ["--budget=0.01", "--replicates=1", "--threads=1", "--format=jsonl"]
    text = subprocess.check_output(
        [sys.executable, "-m", *words.split(), *brief], env={**os.environ, "PYTHONPATH": "site"}
    )
    return [json.loads(line) for line in text.splitlines()]


rows = command("dlbench.micro gemm --shape 5x6x7 --transpose a --framework plain --output a.jsonl")
print(rows == dlbench.load("a.jsonl"), isinstance(dlbench.__version__, str))
rows += command("dlbench.macro dense.py --mode train,infer --framework plain")
rows += command("dlbench macro net.py --framework numpy")
rows += command("dlbench macro words.py --framework numpy")
rows += command("dlbench macro block.py --framework numpy")
rows += command("dlbench.comm grpc --size 1KiB --transport tcp")
for row in rows:
    print(row["case"], row["label"], row["status"], row["verified"], row["parameters"])

with dlbench.Timer(device="cpu", stream=None) as timer:
    sum(range(100))
print([type(value).__name__ for value in (timer.elapsed_s, timer.resolution_s, timer.floor_s)])

one = dlbench.measure(lambda: 1, budget=0.01)
both = dlbench.compare({"old": lambda: 1, "new": lambda: 1}, budget=0.01, check=True, margin=5)
fields = "name time_s time_low_s time_high_s first_call_s ratio ratio_low ratio_high verdict"
for result in (one, *both.values()):
    print([type(getattr(result, name)).__name__ for name in fields.split()], result.verified)
print(list(both), len(both), "ratio [95%]" in repr(both), "<table" in both._repr_html_())
print(dlbench.compare({"a": lambda: 1, "b": lambda: 2}, budget=0.01, check=max)["b"].verified)

sorts = {"quick": lambda x: x.sort(), "built-in": lambda x: x.__setitem__(slice(None), sorted(x))}
both = dlbench.compare(sorts, setup=lambda: ([3, 1, 2],), check=True, budget=0.01, metric="wall")
print([row["label"] for row in both.rows], both["quick"].device_time_s, both["quick"].verified)

brief = {"budget": 0.01, "replicates": 1, "threads": 1}
for words, options in {
    "micro gemm": {"shape": ["4x4x4", "8x4x4"], "framework": "numpy", "pass_": "backward"},
    "micro own.py": {"param": {"kind": ["right", "wrong"]}, "framework": "numpy"},
    "micro priced.py": {"revision": ["HEAD^", "HEAD"], "build": "true"},
    "pytest timed_tests.py": {"k": "total"},
    "run format-1.toml": {"dry_run": True},
}.items():
    results = dlbench.run(words, **brief, **options)
    print(results.path is None, bool(str(results)), "<table" in results._repr_html_())
    print([(row["label"], row.get("verified"), row.get("agrees")) for row in results.rows][:4])
try:
    dlbench.run("micro gemm", shape="4x4")
except ValueError:
    print("refused")
print(sorted(importlib.import_module("dlbench.plugin").__all__))
