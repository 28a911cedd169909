"""Plans a whole file, with what its caller overrides."""

import fnmatch
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from dlbench.console.messages import say
from dlbench.engine import contestants
from dlbench.engine.plan import PlannedGroup
from dlbench.engine.session import Session
from dlbench.errors import InputError, OptionError
from dlbench.options import declared_flags, repeated, switch, verbose_option
from dlbench.results.logs import safe_name
from dlbench.specs.options import flag_of, suggestion
from dlbench.suites.config_file import parse_config
from dlbench.suites.config_plan import ConfigPlan
from dlbench.suites.items import GivenOptions, Item
from dlbench.suites.sharing import shareable
from dlbench.suites.shipped import find_file, shipped_suites
from dlbench.suites.suite import read_suite
from dlbench.system.text_files import TextFile, read_file
from dlbench.workloads.benchmark import Planning, require_devices
from dlbench.workloads.measuring_options import MeasuringOptions
from dlbench.workloads.option_owners import owners_of
from dlbench.workloads.sweeps import MOST_CASES
from dlbench.workloads.tool.scripts import ToolOptions, read_interpreters


@dataclass(frozen=True, kw_only=True)
class RunOptions(ToolOptions):
    """The options of `dlbench run` itself. Any other is for the file's benchmarks."""

    dry_run: bool = switch("list the plan and its rough time; run nothing")
    filter: tuple[str, ...] = repeated(str, "TEXT", "only cases whose id has it; * is any")
    resume: bool = switch("measure only what the result file lacks")
    retry_failed: bool = switch("with --resume, also the groups that have a failed row")
    verbose: bool = verbose_option()


FILE_FLAGS = declared_flags(RunOptions)
# Only a warning, since the plan may be meant for another machine.
_WOULD_REFUSE = "warning: without --dry-run, this is refused here"


def plan_file(
    name: str, asked: RunOptions, overrides: GivenOptions
) -> tuple[Session, MeasuringOptions]:
    """Plans a file or a shipped suite, and gives the options that hold for the whole run."""
    file = read_file(find_file(name), "plain text")
    with file.doubted():
        return _plan(file, asked, overrides)


def _plan(
    file: TextFile, asked: RunOptions, overrides: GivenOptions
) -> tuple[Session, MeasuringOptions]:
    path, text, pythons = file.path, file.text, read_interpreters(asked.tool_python)
    planning = Planning(lenient=True, say=say, notes=[file.doubt] if file.doubt else [])
    stem, config = path.stem, None
    if _is_toml(path, text):
        suite = read_suite(file, overrides)
        items, planning.defined = suite.items, suite.defined
    else:
        parsed = parse_config(
            text, str(path), lambda line: planning.notes.append(f"warning: {line}")
        )
        config = ConfigPlan(parsed, path, overrides, pythons)
        items, planning.defined = config.items, config.defined
        stem = safe_name(parsed.labels.get("flag", "")) or stem
    _require_taken(overrides, items, path)
    options = [item.options() for item in items]
    require_small = _size_limit(items, options)
    try:
        _require_named(overrides, options[0], planning)
    except InputError as error:
        if not asked.dry_run:
            raise
        planning.notes.append(f"{_WOULD_REFUSE}: {error}")
    plan: list[PlannedGroup] = []
    for index, (item, item_options) in enumerate(zip(items, options, strict=True)):
        with item.blamed():
            part = (
                config.plan(index, item_options, planning)
                if config
                else item.benchmark.plan(item_options, planning)
            )
        require_small(index, len({row.entry.case for group in part for row in group.rows}))
        plan += part
    plan, first = _told_apart(plan), options[0]  # The first has what holds for the whole run.
    if not (selected := [group for group in plan if _matches(asked.filter, group)]):
        example = plan[0].rows[0].entry.case
        raise OptionError(
            "filter",
            f"no case of {path} matches {', '.join(asked.filter)}; they have ids like {example}",
        )
    # A suite that always resumes must also be able to begin.
    resume = asked.resume or (first.resume and first.output is not None)
    if asked.dry_run and not resume and first.output and os.path.lexists(first.output):
        planning.notes.append(f"{_WOULD_REFUSE}: {first.output}: already exists")
    notes, stem = [*(config.notes if config else []), *planning.notes], safe_name(stem) or "suite"
    retry = asked.retry_failed or (first.retry_failed and resume)
    kept = [] if config or path in shipped_suites().values() else shareable(text)
    session = Session(
        plan, stem, first.output, resume, notes, selected, retry, planning.checkouts, kept
    )
    return session, replace(first, verbose=first.verbose or asked.verbose)


def _matches(patterns: Sequence[str], group: PlannedGroup) -> bool:
    """A group runs whole, so that its rows keep their baseline."""
    return not patterns or any(
        fnmatch.fnmatchcase(row.entry.case.lower(), f"*{pattern.lower()}*")
        for pattern in patterns
        for row in group.rows
    )


def _is_toml(path: Path, text: str) -> bool:
    if path.suffix.lower() in (".toml", ".config"):
        return path.suffix.lower() == ".toml"
    return bool(re.search(r"^\s*\[", text, re.MULTILINE))


def _require_taken(overrides: GivenOptions, items: Sequence[Item], path: Path) -> None:
    flags = sorted({flag_of(key) for item in items for key in item.benchmark.flags})
    for option in overrides:
        if (flag := flag_of(option)) not in flags:
            known, owners = [*flags, *map(flag_of, FILE_FLAGS)], owners_of(option)
            advice = f"it is for {owners}" if owners else suggestion(flag, known)
            raise InputError(f"no benchmark of {path} takes {flag}; {advice}")


def _require_named(overrides: GivenOptions, options: MeasuringOptions, planning: Planning) -> None:
    """What a file names may be missing here. What the command line names may not."""
    if "device" in overrides:
        require_devices(options.sweeps.get("device", ()))
    if "framework" in overrides and options.framework:
        wanted = contestants.parse_contestants(options.framework, planning.defined)
        for contestant in contestants.resolve(wanted):
            if contestant.missing:
                raise InputError(contestant.missing)
    data = overrides["data"].texts[-1] if "data" in overrides else "synthetic"
    if data != "synthetic" and not os.path.exists(os.path.expanduser(data)):
        raise OptionError(
            "data", f"{data}: no such folder; for random data, write --data synthetic"
        )


def _size_limit(
    items: Sequence[Item], options: Sequence[MeasuringOptions]
) -> Callable[[int, int], None]:
    """Checks the lists' products now. Returns a check to make as each true count becomes known."""
    counts = [
        math.prod(len(set(values)) for values in option.sweeps.values()) for option in options
    ]
    total = sum(counts)

    def require_small(index: int, count: int) -> None:
        nonlocal total
        total, counts[index] = total + count - counts[index], count
        if total > MOST_CASES:
            place = items[counts.index(max(counts))].place()
            raise InputError(
                f"{place}: the sweeps have {total:,} cases; the limit is {MOST_CASES:,}"
            )

    require_small(0, counts[0])
    return require_small


def _told_apart(plan: Sequence[PlannedGroup]) -> list[PlannedGroup]:
    """A case that a file has twice runs twice, and needs an id of its own."""
    seen: Counter[object] = Counter()
    result = []
    for group in plan:
        names = [group.id, *((row.entry.case, row.entry.label) for row in group.rows)]
        number = 1 + max(seen[name] for name in names)
        for name in names:
            seen[name] = number
        result.append(_repeated(group, number) if number > 1 else group)
    return result


def _repeated(group: PlannedGroup, number: int) -> PlannedGroup:
    rows = []
    for row in group.rows:
        case, parameters = f"{row.entry.case}/repeat={number}", row.entry.parameters
        entry = msgspec.structs.replace(
            row.entry, case=case, parameters={**parameters, "repeat": number}
        )
        rows.append(replace(row, entry=entry))
    return replace(group, id=f"{group.id}/repeat={number}", rows=rows)
