"""`--save`: writes each runtime's timed file, with what feeds it and a note on how to load it."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dlbench.errors import OptionError
from dlbench.worker.operations.module_preparing import Converted

NOTE = "README.md"


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.@=+-]+", "-", text).strip(".") or "-"


def files_of(converted: Converted, preprocessing: str) -> dict[str, Path]:
    """Names the files to save. An ONNX file's weights must keep the names that it has for them."""
    path, folder = Path(converted.path), Path(preprocessing)
    found = {own.name: own for own in (sorted(folder.iterdir()) if folder.is_dir() else ())}
    if converted.outline is None:
        return found | {"model.xml": path, "model.bin": path.with_suffix(".bin")}
    return found | {"model.onnx": path, **{n: path.parent / n for n in converted.outline.files}}


def _digest(files: Mapping[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextlib.contextmanager
def _appearing_whole(target: Path) -> Iterator[Path]:
    """Gives a hidden path, which becomes `target` only if all goes well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".dlbench-", dir=target.parent) as hidden:
        yield (draft := Path(hidden, target.name))
        draft.rename(target)  # It fails on a folder that has anything in it.


@dataclass(eq=False)
class Saver:
    """Serves all cases of a command."""

    folder: Path
    is_resumed: bool
    # By label and by the files' digest: where they are, and the note that was last written there.
    _saved: dict[tuple[str, str], tuple[Path, str]] = field(default_factory=dict)

    def require_room(self, labels: Sequence[str]) -> None:
        """Refuses, before anything is measured, what would fail after it."""
        names = list(map(folder_name, labels))
        if twice := [name for name in names if names.count(name) > 1]:
            raise OptionError("save", f"two contestants would be saved as {twice[0]}; relabel one")
        nearest = next(
            p for p in [self.folder, *self.folder.absolute().parents] if os.path.lexists(p)
        )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise OptionError("save", f"{nearest} is no folder that can be written to")
        for path in (self.folder / name for name in names if not self.is_resumed):
            if os.path.lexists(path):
                raise OptionError(
                    "save", f"{path} exists, and is never overwritten; name another folder"
                )

    def save(self, label: str, case: str, files: Mapping[str, Path], note: str, timed: str) -> Path:
        """Saves the files of one row, unless another case has had the same. Raises OSError.

        The note gets the line `timed` for each case.
        """
        if escaping := [name for name in files if os.path.isabs(name) or ".." in Path(name).parts]:
            raise OSError(0, f"its weights lie outside its folder, in {escaping[0]}")
        if (key := (label, _digest(files))) in self._saved:
            return self._extend_note(key, timed)
        target = self.folder / folder_name(label)
        if any(own == label for own, _ in self._saved) or (self.is_resumed and target.exists()):
            target /= folder_name(case)[:200]
        if os.path.lexists(target):
            raise OSError(0, f"{target} exists")
        with _appearing_whole(target) as draft:
            for name, path in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, draft / name)
            (draft / NOTE).write_text(note + timed, "utf-8")
        self._saved[key] = target, note + timed
        return target

    def _extend_note(self, key: tuple[str, str], timed: str) -> Path:
        target, note = self._saved[key]
        if (target / NOTE).read_text("utf-8") == note:  # Or else the user has edited it.
            with _appearing_whole(target / NOTE) as draft:
                draft.write_text(note + timed, "utf-8")
            self._saved[key] = target, note + timed
        return target
