"""Which benchmarks take an option, for a message about one that does not."""

from typing import Any

from dlbench.workloads import registry
from dlbench.workloads.benchmark import Benchmark


def owners_of(option: str) -> str | None:
    """Names the commands that take an option, as in `micro conv, micro pool`."""
    owners = []
    for command in registry.COMMANDS:
        built_in = list(registry.summaries(command)) if command != "judge" else []  # As micro's.
        kinds = [*built_in, "FILE.py", "hf:NAME"]
        found = {name: registry.find_benchmark(command, name) for name in kinds}
        names = [
            name for name, benchmark in found.items() if benchmark and option in benchmark.flags
        ]
        if len(names) == sum(map(bool, found.values())):
            owners.append(command)
        elif len(names) > 3:
            owners.append(f"{command} {names[0]} and others")
        else:
            owners += [f"{command} {name}" for name in names]
    return ", ".join(owners) or None


def advice_on(benchmark: Benchmark[Any], option: str) -> str | None:
    """Gives advice on an option that this benchmark lacks and another takes."""
    if not (owners := owners_of(option)):
        return None
    if "param" not in benchmark.flags or "inputs" in benchmark.flags:
        return f"it is for {owners}"
    return f"it is for {owners}. A file decides that in its own code; --param passes it a choice"
