"""`--inputs`: an .npz of named arrays, or a text file with one text a line."""

import hashlib
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dlbench.data import room
from dlbench.errors import InputError
from dlbench.system.text_files import read_file
from dlbench.workloads.module.sources import digest_of
from dlbench.workloads.python_files import stem_of

_MOST_TEXTS = 4096  # Far more than the checks and the calibration take.
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class OwnInputs:
    name: str  # For the case's id, with a digest.
    arrays: str = ""  # The file's path.
    texts: tuple[str, ...] = ()

    @property
    def form(self) -> str:
        return "arrays" if self.arrays else "texts"


def read_inputs(path: Path, notes: list[str]) -> OwnInputs:
    if path.suffix.lower() == ".npy":
        raise InputError(f"{path}: its array needs a name; save it with numpy.savez")
    if path.suffix.lower() == ".npz":
        _require_arrays(path)
        return OwnInputs(f"{stem_of(path)}-{digest_of([path])[:6]}", os.path.abspath(path))
    if path.suffix.lower() in _TABLES:
        raise InputError(f"{path}: it is a table; save its texts in a .txt file, one on each line")
    file = read_file(path, "plain text, or as an .npz")
    notes += [file.doubt] if file.doubt else []
    texts = [line.strip() for line in file.text.split("\n") if line.strip()][:_MOST_TEXTS]
    if not texts:
        raise InputError(f"{path}: it has no text")
    digest = hashlib.sha256("\n".join(texts).encode()).hexdigest()[:6]
    return OwnInputs(f"{stem_of(path)}-{digest}", texts=tuple(texts))


def _require_arrays(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as packed:
            room.require_room(str(path), sum(item.file_size for item in packed.infolist()))
        with np.load(path) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # Even a MemoryError, from a header that claims too much.
        pickled = "Object arrays" in str(error)
        cause = "holds pickled objects" if pickled else "is cut short, or is not an .npz file"
        raise InputError(f"{path}: {cause}") from None
    if not arrays:
        raise InputError(f"{path}: it has no array")
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or not array.size:
            raise InputError(f"{path}: {name} holds no numbers")
