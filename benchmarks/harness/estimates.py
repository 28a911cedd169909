"""The first estimate of the time left, over the time then taken. Target: within a factor of 1.5."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time

RUNS = [
    "run quick --filter gemm/",
    "run deepbench --filter gemm/shape=1760x16x1760 --filter gemm/shape=1760x32x1760",
    "run batchnorm-axes --filter 32x32x32x32/*mode=train/pass=forward",
    "run models --filter fcn5/batch_size=16/mode=train",
    "run comm --filter size=1KiB/*direction=push",
    "run transformer --filter attention/",
    "explain fcn5",
    "explain gpt",
]


def compare(words, folder):
    command = [sys.executable, "-m", "dlbench", *shlex.split(words)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        line = next(line for line in process.stderr if " left: " in line)
        began = time.monotonic()
        process.stderr.read()
    minutes, seconds = map(int, line.partition(" left: ")[0].split()[-1].split(":"))
    estimate_s, taken_s = 60 * minutes + seconds, time.monotonic() - began
    print(
        f"| {words} | {estimate_s} s | {taken_s:.0f} s | {estimate_s / taken_s:.2f} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS)
    print("| Command | Estimate | Taken | Ratio |")
    with tempfile.TemporaryDirectory() as folder:
        for words in parser.parse_args().runs:
            compare(words, folder)


if __name__ == "__main__":
    main()
