"""One side of a trial in another tool, in processes of its own: `peers.py TOOL KIND SECONDS`.

It prints the samples, in seconds a call, as one list for each process.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads

PYPERF_PROCESSES = 3
PYPERF_LOOPS = 32


def test_call(benchmark):
    benchmark(workloads.repeated(os.environ["KIND"], 32))


def by_torch(kind, seconds, output):
    from torch.utils.benchmark import Timer

    timer = Timer("call()", globals={"call": workloads.repeated(kind, 32)})
    return [timer.blocked_autorange(min_run_time=seconds).times]


def by_pytest(kind, seconds, output):
    words = [f"--benchmark-max-time={seconds}", f"--benchmark-json={output}"]
    words += ["-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider", "-c", os.devnull]
    variables = {**os.environ, "KIND": kind, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", __file__, *words]
    subprocess.run(command, env=variables, check=True, capture_output=True)
    return [json.loads(output.read_text())["benchmarks"][0]["stats"]["data"]]


def by_pyperf(kind, seconds, output):
    # Its run is counted in values, so a rough time for a call turns the seconds into those.
    call_s = 0.0032 if kind == "conv" else 0.001
    values = round(seconds / PYPERF_PROCESSES / PYPERF_LOOPS / call_s)
    setup = f"import workloads; call = workloads.repeated({kind!r}, 32)"
    words = [f"--processes={PYPERF_PROCESSES}", f"--loops={PYPERF_LOOPS}", f"--values={values}"]
    command = [sys.executable, "-m", "pyperf", "timeit", "--copy-env", *words, "-o", output]
    folder = Path(__file__).parent
    subprocess.run([*command, "-s", setup, "call()"], cwd=folder, check=True, capture_output=True)
    runs = json.loads(output.read_text())["benchmarks"][0]["runs"]
    return [run["values"] for run in runs if "values" in run]


TOOLS = {"torch.utils.benchmark": by_torch, "pyperf": by_pyperf, "pytest-benchmark": by_pytest}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tool, kind, seconds = sys.argv[1:]
        print(json.dumps(TOOLS[tool](kind, float(seconds), Path(scratch, "result.json"))))
