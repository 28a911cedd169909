"""Reads a small text file, however an editor or a spreadsheet saved it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import chardet

from dlbench.errors import InputError, OptionError

_MOST_BYTES = 16 << 20
# A few lines are too little to tell code pages apart: given all, `8×8×8` is taken for Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


@dataclass(frozen=True)
class TextFile:
    path: Path
    text: str  # Every line ends in a plain newline.
    encoding: str

    @property
    def doubt(self) -> str | None:
        """What to tell the user where the encoding is only a guess."""
        if self.encoding.lower().startswith(("utf", "ascii")) or self.text.isascii():
            return None
        guess = f"so its encoding was taken to be {self.encoding}"
        return f"{self.path} is not Unicode, {guess}; if that is wrong, save it as UTF-8"

    @contextmanager
    def doubted(self) -> Iterator[None]:
        """Adds the doubt to an error that quotes text which a wrong guess would have changed."""
        try:
            yield
        except InputError as error:
            if not self.doubt or str(error).replace(str(self.path), "").isascii():
                raise
            if isinstance(error, OptionError):
                raise OptionError(error.option, f"{error.cause}; {self.doubt}") from None
            raise InputError(f"{error}; {self.doubt}") from None


def read_file(path: Path, kind: str) -> TextFile:
    """Reads and decodes a file. `kind` is what it should be saved as."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: this is a workbook or a document; save it as {kind}")
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path}: it is too large; the limit is {_MOST_BYTES >> 20} MiB")
    return decode(path, data, kind)


def decode(path: Path, data: bytes, kind: str) -> TextFile:
    encoding = chardet.detect(data, max_bytes=_MOST_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{path}: this is not text; save it as {kind}, in UTF-8")
    return TextFile(path, io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read(), encoding)


def read_text(path: Path, kind: str) -> str:
    """Reads a file in which only ASCII has a meaning."""
    return read_file(path, kind).text


def with_encoding_advice(cause: object) -> str:
    """Python's complaint about a source file. UTF-16, as PowerShell writes, gives null bytes."""
    wrong = re.search("null bytes|unicode error.*'utf-8'", str(cause))
    return f"{cause}; save the file as UTF-8" if wrong else str(cause)
