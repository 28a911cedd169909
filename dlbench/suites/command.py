"""`dlbench run FILE`."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from dlbench.cli.console import say, show, wants_colour
from dlbench.cli.measuring import Run, run_plan
from dlbench.cli.parser import Parser
from dlbench.engine.plan import PlannedGroup
from dlbench.errors import InputError
from dlbench.results.records import Group
from dlbench.suites import tools
from dlbench.suites.dry_run import render_plan
from dlbench.suites.items import Setting
from dlbench.suites.planner import plan_file
from dlbench.suites.shipped import find_file, shipped_suites

_OWN_WITH_VALUES = ("--filter", "--tool-python")
_OWN_SWITCHES = ("--dry-run", "--resume", "--help")


def _parser() -> Parser:
    parser = Parser(
        "dlbench run",
        "Run a TOML suite, or a config file of the original dlbench.",
        "Any option of micro, macro or comm overrides the file, in the benchmarks that take it: "
        "--framework, --device, --threads, --budget, --epochs, --epoch-size, --data, --timeout, "
        "--output, --format and the rest.",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help=f"or a shipped suite: {', '.join(shipped_suites())}")
    add("--dry-run", action="store_true", help="list the plan and its rough time; run nothing")
    add("--filter", action="append", metavar="TEXT", help="only cases whose id has it; * is any")
    add("--resume", action="store_true", help="measure only what the result file lacks")
    tools.add_interpreter_option(parser)
    return parser


def _split(words: Sequence[str]) -> tuple[list[str], dict[str, Setting]]:
    """This command's own words, and the overrides: every other option, with its value."""
    own: list[str] = []
    overrides: dict[str, Setting] = {}
    rest = list(words)
    while rest:
        flag, equals, value = (word := rest.pop(0)).partition("=")
        if not re.match(r"--\w", word) or flag in _OWN_SWITCHES:
            own.append(word)
            continue
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        if flag in _OWN_WITH_VALUES:
            own += [f"{flag}={value}" if value else flag]
        else:
            overrides.setdefault(flag[2:].replace("-", "_"), Setting([])).texts.append(value)
    return own, overrides


def _matches(patterns: Sequence[str] | None, group: PlannedGroup) -> bool:
    """A group runs whole, so that its rows keep their baseline."""
    return not patterns or any(
        fnmatch.fnmatchcase(row.entry.case.lower(), f"*{pattern.lower()}*")
        for pattern in patterns
        for row in group.rows
    )


def run(words: Sequence[str], on_group: Callable[[Group, str], None] | None = None) -> int:
    """`on_group` hears of each finished group, and of the format of stdout."""
    own, overrides = _split(words)
    asked = _parser().read(own)
    path, pythons = find_file(asked.file), tools.read_interpreters(asked.tool_python)
    file = plan_file(path, overrides, pythons, asked.dry_run)
    options = file.options
    if not (wanted := [item for item in file.plan if _matches(asked.filter, item[0])]):
        example = file.plan[0][0].rows[0].entry.case
        raise InputError(f"--filter: no case of {path} matches; they have ids like {example}")
    if asked.dry_run:
        for note in dict.fromkeys(file.notes):
            say(note)
        show(render_plan(wanted, options.format, wants_colour()))
        return 0
    # A suite that always resumes must also be able to begin.
    options.resume = asked.resume or (options.resume and options.output is not None)
    whole = Run(
        file.plan,
        ["run", *words],
        file.stem,
        file.notes,
        lambda group: _matches(asked.filter, group),
        lambda group: on_group(group, options.format) if on_group else None,
    )
    return run_plan(whole, options)
