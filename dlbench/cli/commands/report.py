"""`dlbench report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.cli.parser import Parser
from dlbench.console.messages import say, show, wants_colour, warn
from dlbench.errors import InputError
from dlbench.options import format_option, one, verbose_option
from dlbench.report.exports import EXPORTS, export
from dlbench.report.formats import Run, render
from dlbench.results.collection import StoredRun, read_runs, read_source, sort_sources


@dataclass(frozen=True)
class _Options:
    format: str | None = format_option("html", *EXPORTS)
    verbose: bool = verbose_option()
    output: Path | None = one(Path, "FILE", "a new file, instead of stdout")
    charts: Path | None = one(Path, "DIR", "a new folder, for each chart as PNG and SVG")


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench report", "Print the rows of result files, or make a page of them.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    options, named = parser.read_options(_Options, words)
    _require_new(options.output, options.charts)
    pictured = options.format == "html" or options.charts is not None
    files = _read(named.files, pictured)
    once = {path.resolve(): file[0] for path, file in zip(named.files, files, strict=True)}
    page = _draw(list(once.values()), options.charts) if pictured else ""
    runs: list[Run] = [(source.header, source.rows) for file in files for source in file]
    if options.format == "html":
        lines = page.splitlines()
    elif options.format in EXPORTS:
        lines = export([row for _, rows in runs for row in rows], options.format, warn)
    else:
        colour = wants_colour() and not options.output
        lines = list(render(runs, options.format or "table", colour, options.verbose))
    if options.output is None:
        show(lines)
    else:
        _save(options.output, "".join(line + "\n" for line in lines).encode(errors="replace"))
    return 0


def _require_new(output: Path | None, charts: Path | None) -> None:
    """Refuses outputs that exist, before any work, so that a refusal leaves nothing behind."""
    try:
        if output and output.exists():
            raise InputError(f"{output}: already exists; name a new file")
        if output and not (output.parent.is_dir() or output.parent == charts):
            raise InputError(f"{output}: cannot be written: no such folder")
        if charts and charts.exists() and (charts.is_file() or any(charts.iterdir())):
            raise InputError(f"{charts}: already exists; name a new folder")
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}") from None


def _read(paths: Sequence[Path], pictured: bool) -> list[list[StoredRun]]:
    """Reads each file's runs. A page tells runs apart by their files, so it takes one of each."""
    distinct = len({path.name for path in paths}) == len(set(paths))
    files = [
        [read_source(path, warn, path.name if distinct else str(path), len(paths) > 1)]
        if pictured
        else read_runs(path, warn)
        for path in paths
    ]
    for path, sources in zip(paths, files, strict=True):
        if not any(source.rows for source in sources):
            say(f"{path} has no finished case")
        elif why := sources[-1].unfinished:
            warn(f"{path}: the run is unfinished: {why}")
    return files


def _draw(sources: Sequence[StoredRun], folder: Path | None) -> str:
    from dlbench.report.page.outline import outline
    from dlbench.report.page.rendering import draw_all, render_page

    planned = outline(sort_sources(sources))
    drawn = draw_all(planned, ["svg", "png"] if folder else ["svg"])
    if folder:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot be made: {error.strerror}") from None
        charts = [chart for charts in drawn.values() for chart in charts]
        for chart in charts:
            for suffix, content in chart.files.items():
                _save(folder / f"{chart.stem}.{suffix}", content)
        say(f"{len(charts)} {'chart' if len(charts) == 1 else 'charts'} in {folder}")
    return render_page(planned, drawn)


def _save(path: Path, content: bytes) -> None:
    try:
        file = path.open("xb")
    except FileExistsError:
        raise InputError(f"{path}: already exists; name a new file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        with file:
            file.write(content)
    except OSError as error:
        path.unlink()
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
