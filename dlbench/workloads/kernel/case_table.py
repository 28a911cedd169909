"""Cases from a CSV file, as a spreadsheet may have saved it.

A column is named after one of the kernel's options, or after a part of one as in DeepBench.
"""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dlbench.errors import InputError
from dlbench.specs.cells import plain_number
from dlbench.specs.kernel import Columns, Kernel, find_kernel
from dlbench.system.tables import SEPARATORS, records
from dlbench.system.text_files import TextFile
from dlbench.workloads.kernel.foreign_columns import is_checked, own_name, own_value
from dlbench.workloads.sweeps import MOST_CASES


@dataclass(frozen=True)
class TableRow:
    place: str  # The file and line.
    set: str | None
    fields: dict[str, Any]  # By option.
    implied: dict[str, Any]  # What its columns mean for options that nothing else sets.
    unread: dict[str, str]  # Its other cells that are not empty, by column.


def read_table(file: TextFile, name: str, warn: Callable[[str], None]) -> list[TableRow]:
    path, kernel = file.path, find_kernel(name)
    known = {"set", *(option.name for option in kernel.options)}
    known |= {name for columns in kernel.columns for name in columns.names}
    lines = _from_header_on(path, file.text, known, lambda cell: _own_column(name, known, cell))
    header_line, header = next(lines)
    typed = [_column_name(cell) for cell in header]
    names = [_own_column(name, known, cell) for cell in header]
    if name == "gemm" and "a" not in names:  # Beside an A, as CUTLASS writes it, B is an operand.
        names = ["batch" if column == "b" else column for column in names]
    others = [column for column in names if column and column not in known]
    for column in others:
        if others.count(column) > 1 and is_checked(name, column):
            raise InputError(f"{path}:{header_line}: the column {column} comes twice")
        if not is_checked(name, column):
            _ignore(f"{path}:{header_line}", column, known - set(names), warn)
    sources = _sources(f"{path}:{header_line}", names, kernel, known)
    rows: list[TableRow] = []
    for line, cells in lines:
        if not any(cells) or _is_comment(cells) or list(map(_column_name, cells)) == typed:
            continue
        place = f"{path}:{line}"
        if any(cells[len(names) :]) or len(cells) < max(
            i + 1 for i, n in enumerate(names) if n in known
        ):
            raise InputError(f"{place}: {len(cells)} cells under a header of {len(names)}")
        if len(rows) == MOST_CASES:
            raise InputError(f"{place}: there are too many cases; the limit is {MOST_CASES:,}")
        rows.append(_row(place, dict(zip(names, cells, strict=False)), sources, kernel, others))
    if not rows:
        raise InputError(f"{path}:{header_line}: there are no cases under the header")
    return rows


def set_name(text: str) -> str:
    """One spelling of names that look alike: macOS saves ö as o and an accent."""
    return unicodedata.normalize("NFKC", text).lower()


def _is_comment(cells: list[str]) -> bool:
    """Whether a line is a comment, and not a spreadsheet's #REF! or #N/A."""
    return cells[0].startswith("#") and not re.fullmatch(r"#[A-Z/0_]+[!?]?|##+", cells[0])


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lower()).strip("_#\ufeff")


def _own_column(kernel: str, known: set[str], cell: str) -> str:
    return column if (column := _column_name(cell)) in known else own_name(kernel, column)


def _from_header_on(
    path: Path, text: str, known: set[str], name_of: Callable[[str], str]
) -> Iterator[tuple[int, list[str]]]:
    """The header is the first line, under any separator, with the most known column names."""
    best = (0, 0, "")
    for separator in SEPARATORS:
        for line, cells in records(path, text, separator):
            if line > 100:
                break
            score = len(known.intersection(map(name_of, cells)))
            if score > best[0]:
                best = (score, line, separator)
    score, header_line, separator = best
    if not score:
        raise InputError(f"{path}:1: no header with any of the columns {', '.join(sorted(known))}")
    for line, cells in records(path, text, separator):
        if line >= header_line:
            yield line, cells
        elif sum(cell.isdigit() for cell in cells) >= max(2, score - 3):
            raise InputError(f"{path}:{line}: this looks like a case, but is above the header")


def _ignore(place: str, name: str, missing: set[str], warn: Callable[[str], None]) -> None:
    if close := difflib.get_close_matches(name, missing, n=1, cutoff=0.75):
        raise InputError(f"{place}: no column is called {name!r}; did you mean {close[0]}?")
    warn(f"{place}: ignoring the column {name!r}")


def _sources(place: str, names: list[str], kernel: Kernel, known: set[str]) -> list[Columns]:
    """The columns that give each option."""
    for name in names:
        if name in known and names.count(name) > 1:
            raise InputError(f"{place}: the column {name} comes twice, under one name or two")
    sources = []
    for option in kernel.options:
        parts = next((item for item in kernel.columns if item.option == option.name), None)
        if parts and any(name in names for name in parts.names if name != option.name):
            if lacking := [name for name in parts.names if name not in names]:
                raise InputError(f"{place}: the column {lacking[0]} is missing")
            if option.name in names and option.name not in parts.names:
                both = f"{option.name} and {', '.join(parts.names)}"
                raise InputError(f"{place}: the columns {both} say the same thing; keep one")
            sources.append(parts)
        elif option.name in names:
            sources.append(Columns(option.name, (option.name,)))
    return sources


def _row(
    place: str, cells: dict[str, str], sources: list[Columns], kernel: Kernel, others: list[str]
) -> TableRow:
    parsers, fields = {option.name: option.parse for option in kernel.options}, {}
    for source in sources:
        if empty := [name for name in source.names if not cells[name]]:
            raise InputError(f"{place}: {empty[0]} is empty")
        try:
            texts = [plain_number(own_value(name, cells[name])) for name in source.names]
            fields[source.option] = parsers[source.option](source.join(texts))
        except ValueError as error:
            raise InputError(f"{place}: {', '.join(source.names)}: {error}") from None
    implied = {name: value for source in sources for name, value in source.implies}
    unread = {name: cells[name] for name in others if cells.get(name)}
    return TableRow(place, set_name(cells.get("set", "")) or None, fields, implied, unread)
