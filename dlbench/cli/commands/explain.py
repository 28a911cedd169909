"""`dlbench explain MODEL`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark


def run(words: Sequence[str]) -> int:
    about = "Find the kernels that a model's step, or a gap, is made of"
    return run_benchmark("explain", words, "model", about)
