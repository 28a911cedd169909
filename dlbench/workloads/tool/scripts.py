"""From the names of a config's tools to scripts and frameworks."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant, Wanted
from dlbench.errors import InputError, OptionError
from dlbench.frameworks.catalogue import framework_names
from dlbench.options import repeated
from dlbench.system import interpreters

KINDS = {"fcn5": "fc", "alexnet": "cnn", "resnet": "cnn", "lstm": "rnn"}


@dataclass(frozen=True, kw_only=True)
class ToolOptions:
    tool_python: tuple[str, ...] = repeated(
        str, "[TOOL=]PYTHON", "tool scripts' interpreter, such as python2 (default: dlbench's own)"
    )


def read_interpreters(texts: Sequence[str]) -> dict[str, str]:
    """Reads each tool's interpreter, by its name in lower case. The default's name is empty."""
    chosen = {"": sys.executable}
    for text in texts:
        tool, equals, python = text.partition("=")
        if not equals or os.sep in tool:
            tool, python = "", text
        try:
            chosen[tool.lower()] = interpreters.locate(python)
        except InputError as error:
            raise OptionError("tool_python", str(error)) from None
    return chosen


def script_of(name: str) -> Path:
    return Path("tools", name, f"{name}bm.py")


def find_script(name: str, pythons: dict[str, str]) -> Contestant | None:
    for spelling in [name, name.lower()] if os.sep not in name else []:
        if os.path.isfile(script := script_of(spelling)):
            python = pythons.get(name.lower(), pythons[""])
            return Contestant(spelling, spelling, str(script), python)
    return None


def find_framework_for(name: str) -> Contestant:
    try:
        framework = contestants.known_framework(name)
    except InputError:
        name, known = name.lower(), ", ".join(framework_names())
        missing = f"{name} is none of dlbench's frameworks ({known}); add it as {script_of(name)}"
        return Contestant(name, name, None, "", missing)
    return contestants.resolve([Wanted(framework, framework, None)], lenient=True)[0]
