"""The reference's and the candidates' files, read without running them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.specs.judge import SourceFile
from dlbench.workloads.python_files import digest_of_source, read_python, stem_of

BASELINE = "reference"
MOST_CANDIDATES = 200
_MOST_BYTES = 1 << 24


@dataclass(frozen=True)
class CodeFile:
    source: SourceFile
    digest: str
    entry: str = ""  # The name in it that is called, or built.
    imports: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()
    fault: str = ""  # Why it cannot run.
    is_other_code: bool = False  # It defines none of the names that were looked for.

    @property
    def builds(self) -> bool:
        return not self.fault and "cpp_extension" in self.source.text

    @property
    def library(self) -> str:
        """The one that its tensors probably belong to."""
        if self.entry in ("Model", "ModelNew"):
            return "torch"
        return next((name for name in ("jax", "torch") if name in self.imports), "numpy")


MISSING = CodeFile(SourceFile("", ""), "", fault="there is no candidate for this problem")


def _read(path: Path, entries: Sequence[str], *needed: str) -> CodeFile:
    """Reads a file of code. Only one that cannot be read at all raises InputError."""
    try:
        with path.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path}: it is larger than {_MOST_BYTES >> 20} MiB")
    source = SourceFile(os.path.abspath(path), data.decode("latin-1"))
    digest = digest_of_source(data)
    try:
        file = read_python(path)
    except InputError as error:
        return CodeFile(source, digest, fault=str(error))
    entry = next((name for name in entries if name in file.names), "")
    lacking = [*([] if entry else [" or ".join(entries)]), *(set(needed) - file.names)]
    fault = f"{path}: it must define {', and '.join(lacking)}" if lacking else ""
    is_other_code = file.names.isdisjoint([*entries, *needed])
    return CodeFile(source, digest, entry, file.imports, file.variables, fault, is_other_code)


def _read_problem(path: Path) -> CodeFile:
    return _read(path, ["Model", "reference"], "get_inputs")


def read_reference(path: Path) -> CodeFile:
    if (file := _read_problem(path)).fault:
        raise InputError(file.fault)
    return file


def _read_candidate(path: Path, reference: CodeFile | None) -> CodeFile:
    file = _read(path, ["ModelNew" if reference and reference.entry == "Model" else "candidate"])
    if reference and file.fault and file.digest == reference.digest:
        return _read(path, [reference.entry])
    return file


def read_in_folder(path: Path, reference: CodeFile | None = None) -> CodeFile:
    """Reads a problem or, given one, its candidate. A file that cannot be read costs its rows."""
    try:
        if not path.is_file():
            raise InputError(f"{path}: it is a broken link, or no plain file")
        return _read_candidate(path, reference) if reference else _read_problem(path)
    except InputError as error:
        digest = digest_of_source(os.fsencode(path))
        return CodeFile(SourceFile(os.path.abspath(path), ""), digest, fault=str(error))


def read_candidates(
    paths: Sequence[Path], reference: CodeFile | None, taken: Sequence[str] = ()
) -> dict[str, CodeFile]:
    """Reads the candidates, by label. A reference may be its own candidate."""
    if not paths:
        raise OptionError("candidate", "name at least one candidate's .py file")
    if len(paths) > MOST_CANDIDATES:
        raise OptionError(
            "candidate", f"{len(paths):,} are too many; the limit is {MOST_CANDIDATES}"
        )
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise OptionError("candidate", f"{twice[0]} comes twice")
    stems, found = Counter([BASELINE, *taken, *map(stem_of, paths)]), {}
    for path in paths:
        label = (
            stem_of(path)
            if stems[stem_of(path)] == 1
            else os.fsencode(path).decode(errors="replace")
        )
        found[label] = _read_candidate(path, reference)
    return found
