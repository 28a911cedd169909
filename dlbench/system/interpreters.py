"""Finds Python interpreters and asks them about themselves."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from dlbench.errors import InputError
from dlbench.frameworks.catalogue import PythonVersion

_OLDEST = (3, 6)

# Valid in Python 2 as well, so that an old interpreter can say what it is.
_QUESTION = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
found = []
if sys.version_info >= (3, 4):
    import importlib.util
    found = [name for name in sys.argv[1:] if importlib.util.find_spec(name)]
print("\\npython %d %d %s" % (sys.version_info[0], sys.version_info[1], " ".join(found)))
"""


def inspect(
    python: str, *modules: str, variables: dict[str, str] | None = None
) -> tuple[PythonVersion, set[str]]:
    """The interpreter's version, and which of `modules` it has. Imports none of them."""
    try:
        answer = subprocess.run(
            [python, "-c", _QUESTION, *modules],
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except OSError as error:
        raise InputError(f"{python}: cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{python}: did not answer within a minute") from None
    match answer.stdout.strip().rpartition("\n")[2].split():
        case ["python", major, minor, *found] if major.isdigit() and minor.isdigit():
            version = (int(major), int(minor))
        case _:
            raise InputError(f"{python}: not a working Python interpreter")
    if version < _OLDEST:
        raise InputError(f"{python}: is Python {major}.{minor}, and workers need 3.6 or later")
    return version, set(found)


def locate(text: str) -> str:
    """The interpreter meant by a path, an environment's folder or a command's name."""
    path = Path(os.path.expanduser(text))
    if os.path.isdir(path):
        path = path / "bin" / "python"
    elif os.sep not in text:
        path = Path(shutil.which(text) or text)
    if not os.path.exists(path):
        raise InputError(f"{path}: no such interpreter")
    # Not resolved: following the link would leave its virtual environment.
    return os.path.abspath(path)


def _candidates(version: PythonVersion) -> Iterator[str]:
    dotted = f"{version[0]}.{version[1]}"
    if sys.version_info[:2] == version:
        yield sys.executable
    if on_path := shutil.which(f"python{dotted}"):
        yield on_path
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    yield from map(str, sorted(pyenv.glob(f"versions/{dotted}.*/bin/python"), reverse=True))


def find_installed(version: PythonVersion) -> str | None:
    for candidate in _candidates(version):
        try:
            if inspect(candidate)[0] == version:
                return candidate
        except InputError:
            continue  # pyenv puts a shim on the PATH for versions that are not switched on.
    return None
