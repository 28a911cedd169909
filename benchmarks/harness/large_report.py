"""The time to make and to use the page of a 5,000-case file. Needs `chromium` on the PATH.

The file repeats a real run's groups under new shapes, so it has as many samples as a real one.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from playwright.sync_api import sync_playwright

from dlbench.report.numbers import ratio_with_interval, size
from dlbench.stats.intervals import paired_ratio

DLBENCH = [sys.executable, "-m", "dlbench"]
PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def enlarge(real, large, cases):
    header, *lines = real.read_bytes().splitlines()
    groups = list(map(msgspec.json.decode, lines))
    with large.open("wb") as file:
        file.write(header + b"\n")
        for number in range(cases):
            group, shape = groups[number % len(groups)], f"{number + 1}x64x64"
            group["id"] = f"gemm/shape={shape}"
            for row in group["rows"]:
                row["entry"]["case"], row["entry"]["parameters"]["shape"] = group["id"], shape
            file.write(msgspec.json.encode(group) + b"\n")


def seconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def build(large, page):
    pairs = []
    for _ in range(3):
        page.unlink(missing_ok=True)
        commands = [
            [*DLBENCH, "report", large, "--format", "html", "--output", page],
            [sys.executable, "-c", PARSE, large],
        ]
        pairs.append([seconds(subprocess.run, command, check=True) for command in commands])
    ours, theirs = zip(*pairs, strict=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    before, after = (size(path.stat().st_size) for path in (large, page))
    print(
        f"{before} became {after} in {sorted(ours)[1]:.1f} s, "
        f"{ratio_with_interval(paired_ratio(ours, theirs))} of json.loads; peak {size(peak)}"
    )


def use(path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        grid = page.locator("#all-results .grid")
        actions = {
            "open": lambda: page.goto(path.as_uri()),
            "sort by time": lambda: grid.get_by_text("time", exact=True).dispatch_event("click"),
            "filter": lambda: grid.locator("input").first.fill("torch 77x"),
        }
        for name, action in actions.items():
            print(f"{name}: {seconds(action) + seconds(page.evaluate, PAINTED):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path, help="a result file of `dlbench micro gemm`")
    parser.add_argument("--cases", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large, page = Path(folder, "large.jsonl"), Path(folder, "large.html")
        enlarge(options.real, large, options.cases)
        build(large, page)
        use(page)


if __name__ == "__main__":
    main()
