"""Reads a result file one group at a time."""

import codecs
import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from dlbench.errors import InputError
from dlbench.results.older_files import completed
from dlbench.results.records import FORMAT, Group, Header, Measured
from dlbench.results.rows import Row
from dlbench.results.stored_secrets import redact_group, redact_header
from dlbench.system import disk
from dlbench.system.redaction import ParameterRedactor

_Lines = Iterator[tuple[int, bytes]]
# Anywhere in a line, since the first of two joined files may not end with a whole one.
_HEADER = re.compile(rb'(?:\xef\xbb\xbf)?\{\s*"format"\s*:\s*\d+\s*,\s*"dlbench"')
_DECODER = msgspec.json.Decoder(Group)


class _Versioned(msgspec.Struct):
    format: int
    dlbench: str


def has_failed(row: Measured | Row) -> bool:
    return row.status not in ("ok", "unsupported")


def is_disk_full(row: Measured | Row) -> bool:
    return (row.reason or "").startswith(disk.FULL)


def _identity(group: Group) -> tuple[str, ...]:
    first = group.rows[0].entry
    return group.id, first.case, first.label


def _retries_after(start: int, lines: _Lines) -> dict[tuple[str, ...], Group]:
    """Finds each group's last retry, up to the next run, without decoding other lines."""
    found = {}
    for number, line in lines:
        if number > start and b'"retry"' in line:
            with contextlib.suppress(ValueError, RecursionError):  # Reported in its turn.
                if (group := _DECODER.decode(_split_at_header(line)[0])).retry:
                    found[_identity(group)] = group
        if number >= start and b'"dlbench"' in line and _HEADER.search(line):
            break
    return found


def _split_at_header(line: bytes) -> tuple[bytes, bytes]:
    match = _HEADER.search(line) if b'"dlbench"' in line else None
    return (line[: match.start()], line[match.start() :]) if match else (line, b"")


class ResultFile:
    """A damaged line is reported through `warn`, and costs that line alone."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path = path
        self._warn = warn
        self._redactor: ParameterRedactor | None = None  # Once a header has had a secret.
        self._lines = self._read_lines()
        self._start, first = next(self._lines, (0, b""))
        if not first:
            raise InputError(f"{path}: the file is empty")
        self.header = self._read_header(self._start, first)
        self.torn_bytes = 0  # The length of an unfinished last line, once the groups are read.

    def _read_lines(self) -> _Lines:
        try:
            with self.path.open("rb") as file:
                yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None

    def _read_header(self, number: int, line: bytes) -> Header:
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{self.path}:1: the file was saved as UTF-16; convert it to UTF-8")
        line = line.removeprefix(codecs.BOM_UTF8)
        try:
            versioned = msgspec.json.decode(line, type=_Versioned)
        except (ValueError, RecursionError):
            raise InputError(
                f"{self.path}:{number}: not a dlbench result file (the one that --output names)"
            ) from None
        if versioned.format > FORMAT:
            raise InputError(
                f"{self.path}:{number}: written in format {versioned.format} by dlbench "
                f"{versioned.dlbench}, and this one reads up to format {FORMAT}; upgrade dlbench"
            )
        try:
            header = msgspec.json.decode(line, type=Header)
        except ValueError as error:
            raise InputError(f"{self.path}:{number}: the header is damaged: {error}") from None
        if (shown := redact_header(header)) != header:
            self._redactor = ParameterRedactor()
        return shown

    def groups(self) -> Iterator[Group]:
        """Yields the groups of the file's one run. Raises InputError where a second begins."""
        for start, _, group in self._by_run():
            if start != self._start:
                raise InputError(f"{self._joined(start)}; give each run a file of its own")
            if group:
                yield group

    def runs(self) -> Iterator[tuple[Header, Iterator[Group]]]:
        """Yields each of the runs that were joined into the file. Read each before the next."""
        for (start, header), items in itertools.groupby(self._by_run(), lambda item: item[:2]):
            if start != self._start:
                self._warn(f"{self._joined(start)}; the rows of each are given")
            yield header, (group for _, _, group in items if group)

    def _joined(self, number: int) -> str:
        return f"{self.path}:{number}: the file holds two runs or more, and another begins here"

    def _by_run(self) -> Iterator[tuple[int, Header, Group | None]]:
        """Yields each group, after its run's first line and header. A run opens with no group.

        A retry stands in the place of the group that failed. Retries are looked for only once one
        has, so that other files are read in a single pass.
        """
        is_pipe = not self.path.is_file()
        lines, ahead = itertools.tee(self._lines) if is_pipe else (self._lines, self._read_lines())
        start, header, retries = self._start, self.header, None
        failed: dict[tuple[str, ...], bool] = {}  # For each group of this run so far.
        yield start, header, None
        for number, record in self._records(lines):
            if isinstance(record, Header):
                start, header, retries, failed = number, record, None, {}
                yield start, header, None
                continue
            if record.retry and failed.get(_identity(record)):
                continue
            if (key := _identity(record)) in failed:  # Joined without the second one's header.
                start, failed = number, {}
            failed[key] = any(map(has_failed, record.rows))
            if failed[key]:
                retries = _retries_after(number, ahead) if retries is None else retries
                record = retries.get(key, record)
            group = completed(record)
            yield start, header, redact_group(group, self._redactor) if self._redactor else group

    def _records(self, lines: _Lines) -> Iterator[tuple[int, Header | Group]]:
        for number, whole in lines:
            line, header = _split_at_header(whole)
            try:
                if line:
                    yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                if whole.endswith(b"\n") or header:
                    self._warn(f"{self.path}:{number}: skipped a damaged line: {error}")
                else:
                    self.torn_bytes = len(line)
                    self._warn(f"{self.path}:{number}: skipped the last line, which is cut short")
            if header:
                yield number, self._read_header(number, header)
