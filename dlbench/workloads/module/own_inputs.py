"""`--inputs`: named arrays, texts from a file or a table, or a folder of images or sounds."""

import hashlib
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from dlbench.data import room
from dlbench.errors import InputError, OptionError
from dlbench.specs.module import ModuleJob
from dlbench.system.text_files import read_file
from dlbench.workloads.module import own_files, text_table
from dlbench.workloads.module.sources.source import digest_of
from dlbench.workloads.python_files import stem_of

T = TypeVar("T")
_STRETCHES, _STRETCH = 32, 128  # Of a long list of samples, so many stretches of so many are kept.


@dataclass(frozen=True)
class OwnInputs:
    name: str  # For the case's id, with a digest.
    form: str  # `arrays`, `texts`, `images` or `sounds`.
    arrays: str = ""  # The file's path.
    texts: tuple[str, ...] = ()
    second_texts: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    def given_to(self, job: ModuleJob) -> ModuleJob:
        return job._replace(
            arrays=self.arrays, files=self.files, texts=self.texts, second_texts=self.second_texts
        )


def _spread(samples: Sequence[T]) -> list[T]:
    """Takes from all over them, since they may be sorted, and keeps neighbours together."""
    if len(samples) <= _STRETCHES * _STRETCH:
        return list(samples)
    starts = (
        (2 * n + 1) * len(samples) // (2 * _STRETCHES) - _STRETCH // 2 for n in range(_STRETCHES)
    )
    return [sample for start in starts for sample in samples[start : start + _STRETCH]]


def read_inputs(path: Path, columns: Sequence[str], notes: list[str]) -> OwnInputs:
    is_table = path.suffix.lower() in text_table.SUFFIXES and not path.is_dir()
    if columns and not is_table:
        raise OptionError("column", f"{path} is no CSV, TSV or JSON Lines file")
    if len(columns) > 2:
        raise OptionError("column", "it names the text, or the two texts of a pair")
    if path.is_dir():
        return _read_folder(path, notes)
    if path.suffix.lower() == ".npy":
        raise InputError(f"{path}: its array needs a name; save it with numpy.savez")
    if path.suffix.lower() == ".npz":
        _require_arrays(path)
        return OwnInputs(
            f"{stem_of(path)}-{digest_of([path])[:6]}", "arrays", os.path.abspath(path)
        )
    file = read_file(path, "CSV" if is_table else "plain text or CSV, or name its folder")
    notes += [file.doubt] if file.doubt else []
    lines = ((line.strip(),) for line in file.text.split("\n") if line.strip())
    samples = _spread(text_table.read_columns(file, columns) if is_table else list(lines))
    if not samples:
        raise InputError(f"{path}: it has no text")
    texts, *others = zip(*samples, strict=True)
    digest = hashlib.sha256("\n".join(map("\t".join, samples)).encode()).hexdigest()[:6]
    return OwnInputs(f"{stem_of(path)}-{digest}", "texts", "", texts, *others)


def _read_folder(folder: Path, notes: list[str]) -> OwnInputs:
    kind, paths = own_files.list_media(folder, notes)
    digest = hashlib.sha256()
    for path in (paths := _spread(paths)):
        own_files.require_readable(kind, path)
        digest.update(digest_of([Path(path)], parts=1).encode())
    name = f"{stem_of(Path(os.path.abspath(folder)))}-{digest.hexdigest()[:6]}"
    return OwnInputs(name, kind, files=tuple(paths))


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
