"""`dlbench judge REFERENCE CANDIDATE…`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark
from dlbench.errors import InputError

_ABOUT = "Check each candidate's outputs as it is timed, and set it against its reference"


def run(words: Sequence[str]) -> int:
    if words and words[0].startswith("-") and words[0] not in ("-h", "--help"):
        raise InputError(f"name the reference before {words[0]}")
    return run_benchmark("judge", words or ["--help"], "reference", _ABOUT)
