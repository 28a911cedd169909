"""Isolated environments, one for each framework and version, made with uv."""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dlbench.errors import InputError
from dlbench.frameworks.catalogue import Recipe, find_framework
from dlbench.system import interpreters

_TRANSFER_REQUIREMENTS = ["grpcio", "protobuf"]


class InstallError(Exception):
    """An environment could not be made, and nothing of it is left."""


@dataclass(frozen=True)
class Environment:
    framework: str
    version: str
    folder: Path

    @property
    def python(self) -> str:
        return str(self.folder / "bin" / "python")

    def __str__(self) -> str:
        return f"{self.framework}=={self.version}"


def home() -> Path:
    """Inside dlbench's own virtual environment, so that deleting that one removes them all."""
    if chosen := os.environ.get("DLBENCH_ENVS"):
        return Path(chosen).absolute()
    own = Path(sys.prefix) / "dlbench-envs"
    if sys.prefix != sys.base_prefix and (own.is_dir() or os.access(sys.prefix, os.W_OK)):
        return own
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(data) / "dlbench" / "envs"


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return text[0].isdigit() and text == text.strip()


def installed(framework: str | None = None) -> list[Environment]:
    """By framework, the newest version first."""
    found = []
    for folder in home().glob("[!.]*-*"):
        name, version = folder.name.split("-", 1)
        if framework in (None, name) and is_version(version) and (folder / "pyvenv.cfg").exists():
            found.append(Environment(name, version, folder))
    found.sort(key=lambda environment: Version(environment.version), reverse=True)
    return sorted(found, key=lambda environment: environment.framework)


def find(framework: str, version: str | None) -> Environment | None:
    """That version or, with none given, the newest."""
    for environment in installed(framework):
        if version is None or Version(environment.version) == Version(version):
            return environment
    return None


def create(
    framework: str, version: str, python: str | None, check: Callable[[Environment], None]
) -> Environment:
    """Builds under a hidden name, and renames only after `check` has seen it compute."""
    recipe = find_framework(framework).recipe
    base = _base_interpreter(recipe, python)
    final = Environment(framework, version, home() / f"{framework}-{version}")
    with _scratch(final) as partial:
        _uv("venv", "--quiet", "--relocatable", "--python", base, str(partial.folder))
        requirements = recipe.requirements(version, interpreters.inspect(partial.python)[0])
        requirements += _TRANSFER_REQUIREMENTS
        # Without bytecode, every worker would compile the framework again as it starts.
        _uv("pip", "install", "--compile-bytecode", "--python", partial.python, *requirements)
        check(partial)
        partial.folder.rename(final.folder)
    return final


def remove(environment: Environment) -> None:
    with _scratch(environment) as doomed:
        environment.folder.rename(doomed.folder)


@contextlib.contextmanager
def _scratch(environment: Environment) -> Iterator[Environment]:
    """A hidden folder beside the environment's, emptied before and after, under a lock."""
    folder = home() / f".{environment.folder.name}"
    try:
        home().mkdir(parents=True, exist_ok=True)
        with (home() / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(folder, ignore_errors=True)
            try:
                yield Environment(environment.framework, environment.version, folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InstallError(
            f"{error.filename or home()}: {error.strerror}; DLBENCH_ENVS can name another folder"
        ) from None


def _base_interpreter(recipe: Recipe, asked: str | None) -> str:
    """A path or, where none is installed, a version for uv to download."""
    if asked is None:
        versions = list(recipe.pythons)
    elif dotted := re.fullmatch(r"(\d)\.(\d+)", asked):
        versions = [(int(dotted[1]), int(dotted[2]))]
    else:
        path = interpreters.locate(asked)
        interpreters.inspect(path)
        return path
    for version in versions:
        if found := interpreters.find_installed(version):
            return found
    return "{}.{}".format(*versions[0])


def _uv(*arguments: str) -> None:
    try:
        import uv

        program = uv.find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise InputError("uv is missing: run `pip install uv`") from None
    # From `home`, so that the settings of whatever project the user is in do not apply.
    result = subprocess.run(
        [program, *arguments], cwd=home(), stdin=subprocess.DEVNULL, stdout=sys.stderr
    )
    if result.returncode == 0:
        return
    if arguments[0] == "venv":
        raise InstallError(
            f"no usable Python {arguments[-2]}: install one and name it with --python"
        )
    raise InstallError(
        "uv could not install it (see above); check the version, or name another Python "
        "with --python"
    )
