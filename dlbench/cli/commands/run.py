"""`dlbench run FILE`."""

import re
from collections.abc import Callable, Sequence

from dlbench.cli.measuring import run_session
from dlbench.cli.parser import Parser
from dlbench.console.messages import say, show, wants_colour
from dlbench.console.progress import RunProgress
from dlbench.options import Given
from dlbench.report.formats import FLAT_FORMATS, flat_lines, table_lines
from dlbench.suites.dry_run import plan_rows, plan_table
from dlbench.suites.planner import FILE_FLAGS, RunOptions, plan_file
from dlbench.suites.shipped import shipped_suites


def split_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, Given]]:
    """Splits off this command's own words from the overrides, which are all other options."""
    file_words: list[str] = []
    overrides: dict[str, Given] = {}
    rest = list(words)
    while rest:
        flag, equals, value = (word := rest.pop(0)).partition("=")
        known = FILE_FLAGS.get(name := flag[2:].replace("-", "_"))
        if not re.match(r"--\w", word) or name == "help" or (known and known.form == "switch"):
            file_words.append(word)
            continue
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        if known:
            file_words += [f"{flag}={value}" if value else flag]
        else:
            overrides.setdefault(name, Given([])).texts.append(value)
    return file_words, overrides


def run(words: Sequence[str], progress: Callable[[str], RunProgress] | None = None) -> int:
    """Runs a suite or a config. `progress` is given the format of stdout."""
    parser = Parser(
        "dlbench run",
        "Run a TOML suite, or a config file of the original dlbench.",
        "Any option of micro, macro or comm overrides the file, in the benchmarks that take it: "
        "--framework, --device, --threads, --budget, --epochs, --epoch-size, --data, --timeout, "
        "--output, --format and the rest.",
    )
    parser.add_argument(
        "file", metavar="FILE", help=f"or a shipped suite: {', '.join(shipped_suites())}"
    )
    file_words, overrides = split_overrides(words)
    options, named = parser.read_options(RunOptions, file_words)
    session, whole = plan_file(named.file, options, overrides)
    form = whole.format or "table"
    if not options.dry_run:
        return run_session(session, ["run", *words], whole, progress(form) if progress else None)
    for note in dict.fromkeys(session.notes):
        say(note)
    if form in FLAT_FORMATS:
        show(flat_lines(plan_rows(session.selected), form))
    else:
        show(table_lines(plan_table(session.selected), form, wants_colour()))
    return 0
