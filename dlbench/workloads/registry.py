"""The measuring commands, and the kinds of workload that each one offers.

A module named here has `NAMES`, the summary of each of its benchmarks, and `find(name)`, which
gives the Benchmark of that name or path, or None. It is imported only once its turn comes.
"""

import importlib
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from dlbench.errors import InputError
from dlbench.specs.options import suggestion
from dlbench.workloads.benchmark import Benchmark

COMMANDS = {
    "micro": ["kernel.benchmark", "script.benchmark", "transfer.benchmark"],
    "macro": ["module.benchmark", "model.benchmark"],
    "explain": ["module.explain", "model.explain"],
    "judge": ["judge.benchmark"],
    "serving": ["serving.of_servers", "serving.of_model"],
    "pytest": ["pytests.benchmark"],
    "comm": ["transfer.benchmark", "allreduce.benchmark"],
}
DEFAULTS = {
    "micro": "gemm",
    "macro": "fcn5",
    "explain": "fcn5",
    "judge": "gemm",
    "serving": "",
    "pytest": ".",
    "comm": "grpc",
}
# The option that later words stand for.
FURTHER_FILES = {"judge": "candidate", "pytest": "path", "serving": "url"}


def _modules(command: str) -> Iterator[ModuleType]:
    return (importlib.import_module(f"{__package__}.{name}") for name in COMMANDS[command])


def summaries(command: str) -> dict[str, str]:
    return {name: about for module in _modules(command) for name, about in module.NAMES.items()}


def is_path(command: str, name: str, beside: str | os.PathLike[str] = "") -> bool:
    """Tells a file or a folder from a built-in name. A relative one is `beside` that folder."""
    if command == "judge" and os.path.isdir(os.path.join(beside, os.path.expanduser(name))):
        return name.lower() not in summaries(command)
    return command == "pytest" or (bool(os.path.splitext(name)[1]) and "://" not in name)


def find_benchmark(command: str, name: str) -> Benchmark[Any] | None:
    typed = name if is_path(command, name) or ":" in name else name.lower()
    return next(filter(None, (module.find(typed) for module in _modules(command))), None)


def require_benchmark(command: str, name: str) -> Benchmark[Any]:
    if (found := find_benchmark(command, name)) is None:
        raise InputError(f"{command} has no {name!r}; {advice_on_name(command, name)}")
    return found


def advice_on_name(command: str, name: str, *subcommands: str) -> str:
    """The second half of a message about a benchmark that the command lacks."""
    if owner := next((command for command in COMMANDS if name.lower() in summaries(command)), None):
        return f"it belongs to `{owner}`"
    if command == "serving":
        return "give a URL such as http://127.0.0.1:8080/v1, or a model of your own as for `macro`"
    advice = suggestion(name, [*summaries(command), *subcommands])
    if (advice.endswith("?") and "." not in name) or not find_benchmark(command, "FILE.py"):
        return advice
    kinds = [
        suffix for suffix in (".onnx", ".pt2", ".keras") if find_benchmark(command, "FILE" + suffix)
    ]
    if not kinds:
        own = f"a .py file{' or a folder' * (command == 'judge')} of your own"
        return advice if advice.endswith("?") else f"{advice}, or name {own}"
    files = f"a file that ends in {', '.join(['.py', *kinds[:-1]])} or {kinds[-1]}"
    if "/" in name and not os.path.isfile(name):
        return f"name {files}; for a Hugging Face model or its folder, write hf:{name}"
    return f"name {files}, hf:NAME, or one of {', '.join(summaries(command))}"
