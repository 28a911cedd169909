"""The images or the WAV files in a folder, and in those under it."""

import os
from pathlib import Path

from dlbench.errors import InputError

_KINDS = {
    "images": (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff"),
    "sounds": (".wav",),
}
_UNREAD = (".heic", ".heif", ".avif", ".mp3", ".flac", ".ogg", ".m4a", ".opus")
_MOST_FILES = 2_000_000


def _files(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found: list[str] = []
    for parent, folders, names in os.walk(os.path.abspath(folder), onerror=fail):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += (os.path.join(parent, name) for name in sorted(names) if not name.startswith("."))
        if len(found) > _MOST_FILES:
            raise InputError(f"{folder}: it has too many files; the limit is {_MOST_FILES:,}")
    return found


def list_media(folder: Path, notes: list[str]) -> tuple[str, list[str]]:
    """Gives `images` or `sounds`, and the files' paths."""
    files = _files(folder)
    by_kind = {
        kind: [p for p in files if p.lower().endswith(ends)] for kind, ends in _KINDS.items()
    }
    unread = [path for path in files if path.lower().endswith(_UNREAD)]
    formats = (
        f"dlbench reads WAV, JPEG, PNG and the like, but not {os.path.basename(unread[0])}"
        if unread
        else ""
    )
    kinds = [kind for kind, paths in by_kind.items() if paths]
    if not kinds:
        raise InputError(f"{folder}: {formats or 'it has no image and no WAV file'}")
    if kinds[1:]:
        raise InputError(f"{folder}: it has both images and WAV files; name a folder with one kind")
    notes += [f"{folder}: {len(unread):,} of its files are left out: {formats}"] if unread else []
    return kinds[0], by_kind[kinds[0]]


def require_readable(kind: str, path: str) -> None:
    """Looks at a file's beginning only."""
    from PIL import Image

    try:
        if kind == "images":
            Image.open(path).close()
            return
        with open(path, "rb") as file:
            if file.read(12)[8:] != b"WAVE":
                raise ValueError
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        is_bomb = isinstance(error, Image.DecompressionBombError)
        damaged = (
            "it has too many pixels"
            if is_bomb
            else f"it is damaged, or no {'image' if kind == 'images' else 'WAV file'}"
        )
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or damaged}") from None
