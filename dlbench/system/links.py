"""Keeps the symbolic links in a copy of a folder from leading out of it."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

MOST_COPIED_BYTES = 256 << 20
_MOST_COPIED_FILES = 20_000


def _links(tree: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name != ".git"]
        yield from filter(Path.is_symlink, (Path(folder, name) for name in [*folders, *names]))


def size_if_small(path: Path) -> int | None:
    """Gives the bytes in a file or a folder, unless it has too much to copy."""
    count, size = 0, path.stat().st_size
    for folder, _, names in os.walk(path, followlinks=True):
        files = [file for name in names if (file := Path(folder, name)).is_file()]
        count, size = count + 1 + len(files), size + sum(file.stat().st_size for file in files)
        if count > _MOST_COPIED_FILES or size > MOST_COPIED_BYTES:
            return None
    return size if size <= MOST_COPIED_BYTES else None


def _uncopyable(folder: str, names: list[str]) -> list[str]:
    paths = [Path(folder, name) for name in names]
    return [path.name for path in paths if not (path.is_file() or path.is_dir())]


def confine_links(copy: Path, original: Path) -> list[str]:
    """Points each link at the copy's own file, or replaces it by a copy of what it leads to.

    Returns the links that were removed instead, since they lead to too much.
    """
    removed = []
    for link in list(_links(copy)):
        name = link.relative_to(copy)
        if Path(os.path.normpath(link.parent / link.readlink())).is_relative_to(copy):
            continue  # Any link on its way is confined in its own turn.
        target = Path(os.path.realpath(original / name.parent / link.readlink()))
        link.unlink()
        if target.is_relative_to(original):
            link.symlink_to(copy / target.relative_to(original))
        elif target.is_char_device():
            link.symlink_to(target)
        elif not (target.is_file() or target.is_dir()):
            continue  # Writing to a dangling link would create its file.
        elif original.is_relative_to(target) or size_if_small(target) is None:
            removed.append(str(name))
        elif target.is_dir():
            shutil.copytree(target, link, ignore=_uncopyable)
        else:
            shutil.copy2(target, link)
    return removed
