"""The files under a folder or in an archive, grouped as they lie together."""

import functools
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dlbench.data import room
from dlbench.errors import InputError

_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|tar\.bz2|tar\.xz|zip)$", re.I)
_CHUNK_BYTES = 1 << 24
_DAMAGE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    gzip.BadGzipFile,
    tarfile.TarError,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class File:
    path: str  # For messages.
    opener: Callable[[], bytes]

    def read(self) -> bytes:
        """Unzipped, by its content: browsers unzip a download and keep its name."""
        try:
            content = self.opener()
            return _gunzipped(self.path, content) if content[:3] == b"\x1f\x8b\x08" else content
        except _DAMAGE as error:
            raise InputError(f"{self.path}: is cut short or damaged ({error})") from None
        except (OSError, RuntimeError) as error:
            raise InputError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None
        except MemoryError:
            raise room.too_large(self.path, room.most_bytes()) from None


def _gunzipped(path: str, content: bytes) -> bytes:
    most, whole = room.most_bytes(), io.BytesIO()
    with gzip.open(io.BytesIO(content)) as stream:
        while whole.write(stream.read(_CHUNK_BYTES)):
            if whole.tell() > most:
                raise room.too_large(path, most)
            room.require_usual_expansion(path, whole.tell(), len(content))
    return whole.getvalue()


@dataclass(frozen=True)
class Folder:
    path: str
    files: dict[str, File]  # By name in lower case, without `.gz`.

    def matching(self, pattern: str) -> list[File]:
        return [file for name, file in sorted(self.files.items()) if re.fullmatch(pattern, name)]

    def first(self, pattern: str) -> File | None:
        return next(iter(self.matching(pattern)), None)


def _folder(path: str, openers: dict[str, Callable[[], bytes]]) -> Folder:
    # In reverse, so that a plain file wins over its gzipped twin. `._` files are macOS's metadata.
    names = [name for name in sorted(openers, reverse=True) if not name.startswith("._")]
    files = {name: File(os.path.join(path, name), openers[name]) for name in names}
    return Folder(path, {name.lower().removesuffix(".gz"): file for name, file in files.items()})


def on_disk(root: Path) -> Iterator[Folder]:
    """The shallowest first. Links are followed, and no folder comes twice."""
    queue, seen = deque([str(root)]), set[str]()
    while queue:
        path = queue.popleft()
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        try:
            names = sorted(os.listdir(path))
        except OSError as error:
            if path == str(root):
                raise InputError(f"{path}: {error.strerror}") from None
            continue
        inside = {name: os.path.join(path, name) for name in names}
        queue.extend(path for path in inside.values() if os.path.isdir(path))
        files = {name: path for name, path in inside.items() if os.path.isfile(path)}
        yield _folder(
            path, {name: functools.partial(_from_disk, file) for name, file in files.items()}
        )


def alone(path: Path) -> Folder:
    return _folder(str(path.parent), {path.name: functools.partial(_from_disk, str(path))})


def is_archive(path: str) -> bool:
    return bool(_ARCHIVE.search(path))


def in_archive(path: str) -> list[Folder]:
    """Lists an archive's folders, without unpacking anything to disk."""
    try:
        if path.lower().endswith(".zip"):
            with zipfile.ZipFile(path) as packed:
                names = [item.filename for item in packed.infolist() if not item.is_dir()]
            openers = {name: functools.partial(_from_zip, path, name) for name in names}
        else:
            with tarfile.open(path) as archive:
                members = list(_members(path, archive))
            openers = {item.name: functools.partial(_from_tar, path, item) for item in members}
    except (*_DAMAGE, OSError) as error:
        cause = getattr(error, "strerror", None) or "is cut short, or is not an archive"
        raise InputError(f"{path}: {cause}") from None
    grouped: dict[str, dict[str, Callable[[], bytes]]] = {}
    for name, opener in openers.items():
        folder, _, base = name.rpartition("/")
        grouped.setdefault(os.path.normpath(f"{path}/{folder}"), {})[base] = opener
    return [_folder(folder, files) for folder, files in sorted(grouped.items())]


def _members(path: str, archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Going on to the next means unpacking this one, so its size is checked first."""
    packed_size = os.path.getsize(path)
    for member in archive:
        room.require_usual_expansion(path, member.offset_data + member.size, packed_size)
        if member.isfile():
            yield member


def _from_disk(path: str) -> bytes:
    room.require_room(path, os.path.getsize(path))
    return Path(path).read_bytes()


def _from_zip(path: str, name: str) -> bytes:
    with zipfile.ZipFile(path) as archive:
        room.require_room(f"{path}/{name}", archive.getinfo(name).file_size)
        return archive.read(name)


def _from_tar(path: str, member: tarfile.TarInfo) -> bytes:
    room.require_room(f"{path}/{member.name}", member.size)
    with tarfile.open(path) as archive:
        stream = archive.extractfile(member)
        assert stream is not None
        return stream.read()
