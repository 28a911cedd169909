"""From the names after `--revision` to commits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.system import git

WORKING_TREE = "."
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class Revision:
    name: str  # As typed.
    commit: str  # For a working tree with edits, also their digest.
    repository: Path
    build: str | None
    projects: tuple[Path, ...]  # The folders, within the repository, that may hold its packages.


def find_revisions(names: Sequence[str], build: str | None, near: Path | None) -> list[Revision]:
    """Finds them in the current folder's repository, or else in that of the file `near`."""
    folders = [Path.cwd(), *([near.resolve().parent] if near else [])]
    try:
        top = git.find_repository(*folders)
        commits = [
            git.working_state(top) if name == WORKING_TREE else git.commit_of(top, name)
            for name in names
        ]
    except InputError as error:
        raise OptionError("revision", str(error)) from None
    within = [
        place.relative_to(top)
        for folder in reversed(folders)
        for place in (folder, *folder.parents)
        if place.is_relative_to(top) and any((place / name).exists() for name in _PROJECT_FILES)
    ]
    projects = tuple(dict.fromkeys([*within, Path()]))
    return [
        Revision(name, commit, top, build, projects)
        for name, commit in zip(names, commits, strict=True)
    ]
