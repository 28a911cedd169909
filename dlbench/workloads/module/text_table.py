"""Texts, or pairs of them, from the columns of a CSV, TSV or JSON Lines file."""

import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.specs.options import suggestion
from dlbench.system.tables import SEPARATORS, Record, records
from dlbench.system.text_files import TextFile

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
_MOST_NAMED = 8
_REMARKS = ("# ", "sep=", "```")  # What lines above a table begin with.
# Numbers, dates and times as spreadsheets spell them, switches, and the words for an empty cell.
_NO_TEXT = re.compile(
    r"[\W\d_]*|[\W\d]+(e[+-]?\d+|t[\W\d]+z?|[ap]m)|true|false|n/?a|nan|null|none|#\S+", re.I
)

Table = list[dict[str, str]]


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().strip("\ufeff").split())


def _json_rows(path: Path, text: str) -> Table:
    is_array = text.lstrip().startswith("[") and path.suffix.lower() == ".json"
    lines = enumerate([text] if is_array else text.split("\n"), 1)
    rows = []
    for number, line in ((number, line) for number, line in lines if line.strip()):
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            place = f"{path}:{number + getattr(error, 'lineno', 1) - 1}"
            raise InputError(f"{place}: this is no JSON: {getattr(error, 'msg', error)}") from None
        for item in value if is_array else [value]:
            if not isinstance(item, dict | str):
                raise InputError(f"{path}:{number}: each line must be an object, or a text")
            fields = {"text": item} if isinstance(item, str) else item
            rows.append({k: _plain(v) if isinstance(v, str) else "" for k, v in fields.items()})
    return rows


def _plain(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode().strip()


def _records(path: Path, text: str, separator: str) -> list[Record]:
    """Data sets' TSV files often quote nothing, so a stray quote there is text."""
    try:
        found = list(records(path, text, separator, is_strict=True))
    except InputError:
        if separator != "\t":
            raise
        found = list(records(path, text, separator, has_quotes=False))
    return [(line, cells) for line, cells in found if any(cells)]


def _separator(path: Path, text: str, wanted: Sequence[str]) -> str:
    """Finds the one that splits the header, and the lines under it alike."""
    best, top = (0.0, 0), text[: 1 << 16]
    chosen = "\t" if path.suffix.lower() == ".tsv" else ""
    for separator in SEPARATORS:
        rows = [cells for _, cells in records(path, top, separator) if any(cells)][:200]
        width, count = Counter(map(len, rows[:-1] or rows)).most_common(1)[0] if rows else (0, 0)
        header = _header(rows, wanted) if rows else None
        fits = width > 1 and header is not None and len(rows[header]) == width
        if fits and count > len(rows) / 3 and (count / len(rows), width) > best:
            best, chosen = (count / len(rows), width), separator
    return chosen


def _are_names(cells: Sequence[str]) -> bool:
    return all(len(cell) < 64 and not cell.endswith((".", "?", "!")) for cell in cells)


def _header(rows: Sequence[list[str]], wanted: Sequence[str]) -> int | None:
    """Finds the row that names the columns. Any above it are titles, or head groups of columns."""
    keys = set(map(_key, wanted))
    for place, cells in enumerate(rows if keys else ()):
        if keys <= set(map(_key, cells)):
            return place
    for place, cells in enumerate(rows[:20]):
        is_index_first = len(cells) == 2 and not cells[0]  # As pandas writes it.
        if (sum(map(bool, cells)) > 1 or is_index_first) and not cells[0].startswith(_REMARKS):
            below = rows[place + 1] if rows[place + 1 :] else [""]
            is_named_below = _are_names(below) and not any(map(_NO_TEXT.fullmatch, below))
            return place + (is_named_below and not all(cells[1:])) if _are_names(cells) else None
    return None


def _one_column(path: Path, text: str) -> list[Record]:
    """Whatever a spreadsheet would have split at, it has quoted. Other marks are text."""
    last = text.partition("\n")[0][-1:]  # An empty column may follow.
    found = _records(path, text, last if last in tuple(SEPARATORS) else "\t")
    rows = [(line, [" ".join(filter(None, cells))]) for line, cells in found if cells != ["```"]]
    rows = list(itertools.dropwhile(lambda row: row[1][0].startswith(_REMARKS), rows))
    for (above, _), (line, [name]) in itertools.pairwise(rows[:4]):
        if line > above + 1 and len(name.split()) < 3 and _are_names([name]):  # Under a title.
            return [row for row in rows if row[0] >= line]
    return rows


def _table_rows(path: Path, text: str, wanted: Sequence[str]) -> Table:
    separator = _separator(path, text, wanted)
    found = _records(path, text, separator) if separator else _one_column(path, text)
    found = [record for record in found if not record[1][0].startswith("sep=")]
    if not found:
        return []
    at = _header([cells for _, cells in found[:200]], wanted) or 0
    (header_line, names), rows = found[at], []
    if twice := [name for name in wanted if list(map(_key, names)).count(_key(name)) > 1]:
        raise InputError(f"{path}:{header_line}: the column {twice[0]} comes twice")
    names = [name or f"column {place}" for place, name in enumerate(names, 1)]
    for line, cells in found[at + 1 :]:
        if any(cells[len(names) :]):
            advice = f"put quotes around a text that holds {separator!r}"
            raise InputError(
                f"{path}:{line}: {len(cells)} cells under a header of {len(names)}; {advice}"
            )
        if cells != found[at][1]:  # Files that were joined repeat their header.
            rows.append(dict(zip(names, cells, strict=False)))
    return rows


def _is_text(rows: Table, name: str) -> bool:
    cells = [row[name] for row in rows if row.get(name)]
    return 2 * sum(not _NO_TEXT.fullmatch(cell) for cell in cells) > len(cells)


def _columns(path: Path, rows: Table, wanted: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    by_key: Mapping[str, str] = {_key(name): name for name in names}
    for name in wanted:
        if name not in names and _key(name) not in by_key:
            advice = suggestion(name, [own[:40] for own in names])
            raise OptionError("column", f"{path} has no column {name}; {advice}")
    if wanted:
        return [name if name in names else by_key[_key(name)] for name in wanted]
    texts = [name for name in names if _is_text(rows, name)]
    if not texts:
        raise InputError(f"{path}: none of its columns holds text")
    if texts[1:]:
        listed = ", ".join(name[:40] for name in texts[:_MOST_NAMED])
        raise InputError(
            f"{path}: several columns hold text ({listed}); name one, or a pair, with --column"
        )
    return texts


def read_columns(file: TextFile, wanted: Sequence[str]) -> list[tuple[str, ...]]:
    """Gives each row's text, or its pair. A row that lacks one is left out."""
    path, is_json = file.path, "json" in file.path.suffix.lower()
    with file.doubted():
        rows = _json_rows(path, file.text) if is_json else _table_rows(path, file.text, wanted)
        names = _columns(path, rows, wanted) if rows else []
    samples = (tuple(row.get(name, "") for name in names) for row in rows)
    return [sample for sample in samples if all(sample)]
