"""The command that takes a name or a file, for a user who gave it to another."""

import shlex
from pathlib import Path

from dlbench.errors import InputError
from dlbench.suites.shipped import shipped_suites
from dlbench.workloads import registry
from dlbench.workloads.python_files import read_python

_MODELS, _RESULTS = ["macro", "explain"], ["report", "compare"]
_BY_SUFFIX = {
    ".toml": ["run"],
    ".config": ["run"],
    ".onnx": _MODELS,
    ".pt2": _MODELS,
    ".keras": ["macro"],
    ".jsonl": _RESULTS,
}
_BY_DEFINITION = {
    "benchmark": ["micro"],
    "Model": [*_MODELS, "judge"],
    "MODEL": _MODELS,
    "reference": ["judge"],
}


def _takers(word: str) -> list[str]:
    path = Path(word)
    if word.startswith("hf:"):
        return _MODELS
    if path.suffix.lower() != ".py":
        named = [
            command for command in registry.COMMANDS if word.lower() in registry.summaries(command)
        ]
        return _BY_SUFFIX.get(
            path.suffix.lower(), [*named, "run"] if word in shipped_suites() else named
        )
    try:
        names = read_python(path).names
    except InputError:
        return []
    takers = [
        command
        for name, commands in _BY_DEFINITION.items()
        if name in names
        for command in commands
    ]
    if names & {"candidate", "ModelNew"}:
        takers.append("judge REFERENCE.py")
    return [*takers, "pytest"] if any(name.startswith("test_") for name in names) else takers


def better_command(command: str, word: str) -> str | None:
    takers = _takers(word) if word.isprintable() else []
    if not takers or command in takers:
        return None
    return f"dlbench {takers[0]} {shlex.quote(word)}" + (" MINE.py" if takers[0] == "judge" else "")
