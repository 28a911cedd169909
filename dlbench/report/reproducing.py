"""The `dlbench micro` commands that measure a step's kernels again."""

import shlex
from collections.abc import Sequence

from dlbench.report.cases import printable
from dlbench.results.rows import Row
from dlbench.specs.kernel import find_kernel, kernel_names
from dlbench.specs.options import flag_of
from dlbench.specs.settings import IMPLIED

_USUAL = {**IMPLIED, "pass": "forward", "dtype": "float32", "device": "cpu"}


def micro_commands(parts: Sequence[Row]) -> list[str]:
    """Rows with the same options share a command, which then compares them."""
    commands: dict[tuple[str, ...], dict[str, None]] = {}
    for part in parts:
        commands.setdefault(_options(part), {})[_contestant(part)] = None
    return [
        printable(shlex.join(["dlbench", "micro", *options, "--framework", ",".join(who)]))
        for options, who in commands.items()
    ]


def _contestant(part: Row) -> str:
    entry = part.entry
    who = entry.framework + (f"@{entry.where}" if entry.where else "")
    return who if entry.label == who else f"{entry.label}={who}"


def _options(part: Row) -> tuple[str, ...]:
    """Lists the options that reproduce a kernel, without those that are defaults."""
    name = part.entry.benchmark
    usual = {**_USUAL, "execution": part.runtime and part.runtime.usual_execution}
    for option in find_kernel(name).options if name in kernel_names() else []:
        if not option.essential:  # A stride of 1 is recorded as 1x1.
            given = str(part.entry.parameters.get(option.name))
            usual[option.name] = given if set(given.split("x")) == {option.default} else None
    words = [name]
    for key, value in part.entry.parameters.items():
        if str(usual.get(key)) != str(value):
            words += [flag_of(key), str(value)]
    return (*words, "--metric", "device") if part.metric == "device" else tuple(words)
