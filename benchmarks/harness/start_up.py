"""`dlbench --help` over `import numpy` (target: at most 2), and the default run (at most 60 s)."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dlbench.report.numbers import ratio_with_interval
from dlbench.stats.intervals import paired_ratio

DLBENCH = str(Path(sys.executable).with_name("dlbench"))


def wall_s(*command, folder=None):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    return time.perf_counter() - start


def main():
    pairs = [
        (wall_s(DLBENCH, "--help"), wall_s(sys.executable, "-c", "import numpy")) for _ in range(20)
    ]
    ours, theirs = zip(*pairs, strict=True)
    print(
        f"dlbench --help: {statistics.median(ours) * 1e3:.0f} ms, "
        f"{ratio_with_interval(paired_ratio(ours, theirs))} of `import numpy`"
    )
    with tempfile.TemporaryDirectory() as folder:
        frameworks = "--framework=numpy,torch,tensorflow,mxnet"
        seconds = wall_s(DLBENCH, "micro", "gemm", frameworks, folder=folder)
    print(f"the default GEMM run with four frameworks: {seconds:.0f} s")


if __name__ == "__main__":
    main()
