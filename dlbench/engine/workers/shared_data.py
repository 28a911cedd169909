"""Gives a revision's copy the working tree's data, which a benchmark opens by relative paths."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from dlbench.system import compiled_code, git, links
from dlbench.worker.revision_imports import HELPER_FOLDERS

# Code, and whatever may have been computed by the working tree's code, would hide a change.
_NO_DATA = re.compile(
    r"^\.(?!env$)|cache|^(build|dist|target|results|node_modules)$|\.(py[cio]?|egg-info)$", re.I
)


def _is_data(path: Path) -> bool:
    if _NO_DATA.search(path.name) or compiled_code.is_compiled_source(path.name):
        return False
    if path.is_dir():
        return not any((path / name).exists() for name in git.TIED_TO_THEIR_PLACE)
    return path.is_file() and not compiled_code.is_built(path)


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in filter(_is_data, path.iterdir()):
            yield from _files_in(child)
    else:
        yield path


def _entries(repository: Path, tree: Path) -> set[str]:
    others = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
    ignored = git.ask_list(repository, *others, "--ignored")
    # A new file in one of the revision's own folders is a part of the working tree's change.
    new = [name for name in git.ask_list(repository, *others) if "/" not in name[:-1]]
    names = {name.rstrip("/") for name in [*ignored, *new, *HELPER_FOLDERS]}
    return {
        name
        for name in names
        if names.isdisjoint(map(str, Path(name).parents))
        and all(_is_data(repository / part) for part in [Path(name), *Path(name).parents[:-1]])
        and (name in HELPER_FOLDERS or not os.path.lexists(tree / name))
    }


def share_data(repository: Path, tree: Path) -> list[str]:
    """Copies ignored and untracked data, and that of the benchmarks' folders, smallest first.

    Returns what is left out for lack of room.
    """
    sizes = {name: links.size_if_small(repository / name) for name in _entries(repository, tree)}
    room, left_out = links.MOST_COPIED_BYTES, []
    for name, size in sorted(sizes.items(), key=lambda pair: (pair[1] or 0, pair[0])):
        if size is None or size > room:
            left_out.append(name)
            continue
        room -= size
        for file in _files_in(repository / name):
            copy = tree / file.relative_to(repository)
            if os.access(file, os.R_OK) and not any(map(Path.is_file, copy.parents)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if not copy.is_dir():
                    copy.unlink(missing_ok=True)
                    shutil.copy2(file, copy)
    return left_out
