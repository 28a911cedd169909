"""`dlbench --help` over `import numpy` (target: at most 2)."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from dlbench.report.numbers import ratio_with_interval
from dlbench.stats.intervals import paired_ratio

DLBENCH = str(Path(sys.executable).with_name("dlbench"))


def wall_s(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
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


if __name__ == "__main__":
    main()
