"""`dlbench macro MODEL`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark


def run(words: Sequence[str]) -> int:
    return run_benchmark("macro", words, "model", "Compare frameworks on a whole model")
