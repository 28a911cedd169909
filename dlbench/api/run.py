"""`dlbench.run`."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number

from dlbench.api.results import Results, results_in
from dlbench.console.messages import say
from dlbench.console.progress import RunProgress
from dlbench.engine.session import Session
from dlbench.errors import DiskFull, InputError, OptionError
from dlbench.options import Flag, Given, read_values
from dlbench.report.formats import FLAT_FORMATS, flat_lines, table_lines
from dlbench.report.notebook import table_html
from dlbench.specs.options import flag_of, suggestion
from dlbench.suites.dry_run import plan_rows, plan_table
from dlbench.suites.planner import FILE_FLAGS, RunOptions, plan_file
from dlbench.system.redaction import remember_secrets, scrub
from dlbench.workloads import registry


def run(command: str, /, **options: object) -> Results:
    """Runs a measuring command, such as "micro gemm", "judge gemm mine.py" or "run quick".

    Keywords are its options, with `_` for `-` and `pass_` for `--pass`. A list sweeps, and `param`
    is a dict. Progress goes to stderr. Bad input raises ValueError; a row that fails does not.
    """
    try:
        words, given = (
            _words(command),
            {k.rstrip("_"): v for k, v in options.items() if v is not None},
        )
        if words[2:]:
            name = registry.FURTHER_FILES[words[0]]
            given[name] = [*words[2:], *(_texts(name, given[name]) if name in given else [])]
        return _run(words[:2], given)
    except OptionError as error:
        raise ValueError(scrub(f"{error.option}: {error.cause}")) from None
    except InputError as error:
        raise ValueError(scrub(str(error))) from None
    except DiskFull as error:
        raise OSError(str(error)) from None


def _words(command: str) -> list[str]:
    words = shlex.split(command) if isinstance(command, str) else []
    known = [*registry.COMMANDS, "run"]
    if not words or words[0] not in known:
        advice = suggestion(words[0] if words else "", known)
        raise InputError(f"{command!r} is not a measuring command; {advice}")
    if (len(words) > 2 and words[0] not in registry.FURTHER_FILES) or any(
        word.startswith("-") for word in words
    ):
        raise InputError(f"{command!r}: give options as keywords, and quote a path that has spaces")
    if words == ["run"]:
        raise InputError('name the suite, as in "run quick"')
    return words if len(words) > 1 else [*words, registry.DEFAULTS[words[0]]]


def _texts(name: str, value: object) -> list[str]:
    if isinstance(value, Mapping) and name == "param":
        return [f"{key}={','.join(_texts('', values))}" for key, values in value.items()]
    if isinstance(value, bool):  # A parameter keeps its own spelling, as on the command line.
        return [str(value) if not name else "on" if value else "off"]
    if isinstance(value, str | Number | os.PathLike):
        return [os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)]
    items = (
        list(value)
        if isinstance(value, Iterable) and not isinstance(value, Mapping | bytes)
        else []
    )
    if not items or not all(isinstance(item, str | Number | os.PathLike) for item in items):
        raise OptionError(
            name or "param", f"it takes text, a number or a list of those, and not {value!r:.60}"
        )
    return [text for item in items for text in _texts(name, item)]


def _run(words: list[str], options: dict[str, object]) -> Results:
    given = {name: Given(_texts(name, value), one_only=True) for name, value in options.items()}
    remember_secrets(list(_as_typed(given, {})))
    if words[0] == "run":
        flags, file_options = (
            FILE_FLAGS,
            {name: given[name] for name in given if name in FILE_FLAGS},
        )
        asked = RunOptions(**read_values(flags, file_options))
        session, whole = plan_file(
            words[1], asked, {k: v for k, v in given.items() if k not in file_options}
        )
        if asked.dry_run:
            return _planned(session, whole.format or "table")
    else:
        benchmark = registry.require_benchmark(*words)
        whole, words, flags = benchmark.read(given), list(benchmark.command), benchmark.flags
        session = benchmark.session(whole, say)
    path, stopped = session.run([*words, *_as_typed(given, flags)], RunProgress())
    if stopped:
        raise stopped if isinstance(stopped, KeyboardInterrupt) else OSError(str(stopped))
    return results_in(path, whole.format or "table", whole.verbose)


def _as_typed(given: Mapping[str, Given], flags: Mapping[str, Flag]) -> Iterator[str]:
    """The command line that says the same, which the result file records."""
    for name, setting in given.items():
        if name in flags and flags[name].form == "switch":
            yield from [flag_of(name)] if setting.texts == ["on"] else []
        else:
            for text in (
                setting.texts
                if name in ("param", "tool_python", "filter", *registry.FURTHER_FILES.values())
                else [",".join(setting.texts)]
            ):
                yield from (flag_of(name), text)


def _planned(session: Session, form: str) -> Results:
    rows, table = plan_rows(session.selected), plan_table(session.selected)
    lines = flat_lines(rows, form) if form in FLAT_FORMATS else table_lines(table, form, False)
    return Results(rows, None, "\n".join(lines), lambda: table_html(table))
