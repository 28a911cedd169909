"""Appends to a result file so that a kill or a full disk costs at most the line in flight."""

import contextlib
import errno
import fcntl
import itertools
import os
import stat
import time
from pathlib import Path
from typing import Self

import msgspec

from dlbench.errors import DiskFull, InputError
from dlbench.results.records import Group, Header

DEFAULT_FOLDER = Path("results")


class SaveError(Exception):
    """A finished group could not be written. The file still ends on a whole line."""


class ResultWriter:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor = descriptor
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(f"{path}: another dlbench is writing to it") from None
        except OSError:
            pass  # Some network file systems have no locks.

    @classmethod
    def create(cls, path: Path | None, stem: str, header: Header) -> Self:
        """Starts a new file: at `path`, or under the default folder with a name not yet taken."""
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        while True:
            candidate = path or DEFAULT_FOLDER / f"{name}{next(suffixes)}.jsonl"
            try:
                with contextlib.suppress(FileExistsError):  # Opening then gives the better message.
                    candidate.parent.mkdir(parents=True, exist_ok=True)
                flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL
                writer = cls(candidate, os.open(candidate, flags, 0o666))
                break
            except FileExistsError:
                if path is not None:
                    advice = "name a new file" + (", or add --resume" if path.is_file() else "")
                    raise InputError(f"{path}: already exists; {advice}") from None
            except OSError as error:
                kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
                raise kind(f"{candidate}: cannot be written: {error.strerror}") from None
        try:
            writer.append(header)
        except SaveError as error:
            writer.close()
            candidate.unlink()
            raise DiskFull(str(error)) from None
        return writer

    @classmethod
    def reopen(cls, path: Path) -> Self:
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError(f"{path}: not a regular file")
            return cls(path, os.open(path, os.O_RDWR | os.O_APPEND))
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}") from None

    def drop_tail(self, length: int) -> None:
        os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - length)

    def append(self, record: Header | Group) -> None:
        size = os.fstat(self._descriptor).st_size
        line = msgspec.json.encode(record) + b"\n"
        if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
            line = b"\n" + line
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
            os.fsync(self._descriptor)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, size)
            raise SaveError(f"{self.path}: cannot be written: {error.strerror}") from None

    def close(self) -> None:
        os.close(self._descriptor)
