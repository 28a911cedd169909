"""`dlbench report`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dlbench.cli.console import say, show, wants_colour, warn
from dlbench.cli.parser import Parser
from dlbench.errors import InputError
from dlbench.report.formats import Run, render
from dlbench.results.reader import ResultFile
from dlbench.results.rows import summarise


def read_run(path: Path, on_damage: Callable[[str], None]) -> Run:
    file = ResultFile(path, on_damage)
    return file.header, [row for group in file.groups() for row in summarise(group)]


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench report", "Print the rows of result files.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_format()
    parser.add_argument("--output", type=Path, metavar="FILE", help="a new file, instead of stdout")
    options = parser.read(words)
    runs = [read_run(path, warn) for path in options.files]
    for path, (_, rows) in zip(options.files, runs, strict=True):
        if not rows:
            say(f"{path} has no finished case")
    if options.output is None:
        show(render(runs, options.format, wants_colour()))
    else:
        _save(options.output, "".join(line + "\n" for line in render(runs, options.format)))
    return 0


def _save(path: Path, text: str) -> None:
    try:
        file = path.open("x", encoding="utf-8")
    except FileExistsError:
        raise InputError(f"{path}: already exists; name a new file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        with file:
            file.write(text)
    except OSError as error:
        path.unlink()
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
