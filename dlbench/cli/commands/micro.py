"""`dlbench micro KERNEL`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark


def run(words: Sequence[str]) -> int:
    return run_benchmark("micro", words, "kernel", "Compare frameworks on a kernel or a file")
