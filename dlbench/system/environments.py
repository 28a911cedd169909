"""Isolated environments, one for each framework and version."""

import contextlib
import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dlbench.frameworks.catalogue import find_framework
from dlbench.system.installers import Installer, InstallError, base_interpreter, require_programs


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
    inside = Path(sys.prefix) / "dlbench-envs"
    if sys.prefix != sys.base_prefix and (inside.is_dir() or os.access(sys.prefix, os.W_OK)):
        return inside
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(data) / "dlbench" / "envs"


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return text[0].isdigit() and text == text.strip()


def installed(framework: str | None = None) -> list[Environment]:
    """Lists the environments by framework, with the newest version first."""
    found = []
    for folder in home().glob("[!.]*-*"):
        name, version = folder.name.split("-", 1)
        if framework in (None, name) and is_version(version) and _is_whole(folder):
            found.append(Environment(name, version, folder))
    found.sort(key=lambda environment: Version(environment.version), reverse=True)
    return sorted(found, key=lambda environment: environment.framework)


def find(framework: str, version: str | None) -> Environment | None:
    """Finds the environment of that version or, with none given, the newest."""
    for environment in installed(framework):
        if version is None or Version(environment.version) == Version(version):
            return environment
    return None


def create(
    framework: str, version: str, python: str | None, check: Callable[[Environment], None]
) -> Environment:
    """Built in place, since conda's files name their folder. It counts once `check` has passed."""
    recipe = find_framework(framework).recipe
    base = base_interpreter(recipe, python)
    require_programs(recipe)
    environment = Environment(framework, version, home() / f"{framework}-{version}")
    folder = environment.folder
    with _scratch(folder) as scratch:
        if _is_whole(folder):  # Another process has just made it.
            return environment
        shutil.rmtree(folder, ignore_errors=True)
        _unfinished(folder).touch()
        try:
            Installer(folder, scratch).install(recipe, version, base)
            check(environment)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            _unfinished(folder).unlink()
            raise
        _unfinished(folder).unlink()
    return environment


def remove(environment: Environment) -> None:
    with _scratch(environment.folder) as scratch:
        environment.folder.rename(scratch / "removed")


def _unfinished(folder: Path) -> Path:
    """Names the file that marks a folder as no environment yet, even if its maker was killed."""
    return folder.with_name(f".{folder.name}.unfinished")


def _is_whole(folder: Path) -> bool:
    made = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return made and not _unfinished(folder).exists()


@contextlib.contextmanager
def _scratch(beside: Path) -> Iterator[Path]:
    """A hidden folder, emptied before and removed after, under a lock."""
    folder = home() / f".{beside.name}"
    try:
        home().mkdir(parents=True, exist_ok=True)
        with (home() / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InstallError(
            f"{error.filename or home()}: {error.strerror}; DLBENCH_ENVS can name another folder"
        ) from None
