"""`dlbench serving SOURCE`, or `dlbench serving URL…`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark
from dlbench.errors import InputError

_ABOUT = "Put servers, or a pool of your own model's workers, under the same load"


def run(words: Sequence[str]) -> int:
    if words and words[0].startswith("-") and words[0] not in ("-h", "--help"):
        raise InputError(f"name a server's URL, or a model, before {words[0]}")
    return run_benchmark("serving", words or ["--help"], "contestant", _ABOUT)
