"""Keeps files that were slow to make from one run to the next, until what made them changes."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

MOST_BYTES = 4 << 30
_PREFIX = "entry-"

Stamps = dict[str, list[int] | None]  # For each path, its size and the time of its last change.


class Kept(NamedTuple):
    description: bytes
    sources: list[str]


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dlbench")
    return Path(os.environ.get("DLBENCH_CACHE") or usual / "models")


def entries() -> list[Path]:
    """Lists what dlbench has put in the folder, which may hold other things too."""
    named = cache_folder().glob(f"{_PREFIX}{'[0-9a-f]' * 32}*")
    return [path for path in named if path.is_dir() and not path.is_symlink()]


def size_bytes(folder: Path) -> int:
    return sum(stamp[0] for stamp in _stamps(_files_in(folder)).values() if stamp)


def _entry(key: object) -> Path:
    return cache_folder() / f"{_PREFIX}{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def _files_in(folder: Path) -> list[str]:
    return [os.path.join(root, name) for root, _, names in os.walk(folder) for name in names]


def _stamps(paths: Iterable[str]) -> Stamps:
    stamps: Stamps = dict.fromkeys(paths)
    for path in stamps:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamps[path] = [status.st_size, status.st_ctime_ns]  # `touch` cannot set this time.
    return stamps


def fetch(key: object, into: str) -> Kept | None:
    """Copies an entry's files into a folder, unless they or their sources have changed."""
    entry = _entry(key)
    try:
        sources, own = json.loads((entry / "stamps.json").read_bytes())
        if _stamps(sources) != sources or _stamps(own) != own:
            return None
        shutil.copytree(entry / "files", into, dirs_exist_ok=True)
        kept = Kept((entry / "description").read_bytes(), list(sources))
        entry.touch()
    except (OSError, ValueError):
        return None
    return kept if _stamps(own) == own else None  # Another run may have replaced it meanwhile.


def keep(key: object, folder: str, kept: Kept, began_ns: int) -> None:
    """Keeps a copy of a folder, if there is room and no source has changed since `began_ns`."""
    entry, sources, size = _entry(key), _stamps(kept.sources), size_bytes(Path(folder))
    changed = [path for path, stamp in sources.items() if stamp and stamp[1] > began_ns]
    if size > MOST_BYTES // 4 or any(map(os.path.isfile, changed)):
        return
    with contextlib.suppress(OSError):  # A run goes on without the cache.
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        _make_room(size)
        if shutil.disk_usage(entry.parent).free < size + MOST_BYTES:
            return
        with tempfile.TemporaryDirectory(prefix=entry.name, dir=entry.parent) as temporary:
            new = Path(temporary, "new")
            shutil.copytree(folder, new / "files")
            (new / "description").write_bytes(kept.description)
            own = _stamps(_files_in(new))
            own = {str(entry / Path(path).relative_to(new)): own[path] for path in own}
            (new / "stamps.json").write_text(json.dumps([sources, own]))
            shutil.rmtree(entry, ignore_errors=True)
            new.rename(entry)


class WorkingFolders:
    """Lends out entries to be worked in, as a build needs. Only one run at a time gets any."""

    @functools.cached_property
    def _lock(self) -> BinaryIO | None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
            cache_folder().mkdir(0o700, parents=True, exist_ok=True)
            file = closing.enter_context((cache_folder() / f"{_PREFIX}lock").open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            weakref.finalize(self, closing.pop_all().close)
            return file
        return None

    def folder(self, key: object) -> str | None:
        with contextlib.suppress(OSError):
            if self._lock and shutil.disk_usage(cache_folder()).free > MOST_BYTES:
                _make_room(0)
                (entry := _entry(key)).mkdir(exist_ok=True)
                entry.touch()
                return str(entry)
        return None


def _make_room(needed_bytes: int) -> None:
    """Removes the entries that were used longest ago."""
    for entry in sorted(entries(), key=lambda entry: -entry.stat().st_mtime):
        needed_bytes += size_bytes(entry)
        if needed_bytes > MOST_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
