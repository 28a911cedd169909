"""The rows of a table that a spreadsheet has saved as text."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from dlbench.errors import InputError

SEPARATORS = ",;\t|"
Record = tuple[int, list[str]]  # The line that it begins on, and its cells.


def records(
    path: Path, text: str, separator: str, is_strict: bool = False, has_quotes: bool = True
) -> Iterator[Record]:
    """If it `is_strict`, a quote that is never closed is an error."""
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=separator,
        skipinitialspace=True,
        strict=is_strict,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{line}: {error}") from None
