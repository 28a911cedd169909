"""Plans a whole file, with what the command line overrides."""

import argparse
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from dlbench.cli.measuring import schedule
from dlbench.cli.measuring_options import read_limits
from dlbench.cli.planning import Planning, require_devices
from dlbench.cli.sweeps import MOST_CASES
from dlbench.cli.text_files import read_text
from dlbench.engine import contestants
from dlbench.engine.plan import PlannedGroup, Scheduled
from dlbench.errors import InputError
from dlbench.results.logs import safe_name
from dlbench.specs.options import flag_of, suggestion
from dlbench.suites.config_file import parse_config
from dlbench.suites.config_plan import ConfigPlan
from dlbench.suites.items import Item, Settings
from dlbench.suites.suite import read_suite


@dataclass(frozen=True)
class PlannedFile:
    plan: list[Scheduled]
    options: argparse.Namespace  # The first benchmark's, for what holds for the whole run.
    stem: str
    notes: list[str]


def plan_file(path: Path, overrides: Settings, pythons: dict[str, str], dry: bool) -> PlannedFile:
    planning, stem, resume = Planning(lenient=True), path.stem, False
    text, config = read_text(path, "plain text"), None
    if _is_toml(path, text):
        suite = read_suite(path, overrides)
        items, planning.defined, resume = suite.items, suite.defined, suite.resume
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
    if not dry:
        _require_named(overrides, options[0], planning)
    plan: list[Scheduled] = []
    for index, (item, own) in enumerate(zip(items, options, strict=True)):
        with item.blamed():
            if config:
                part = config.plan(index, own, planning)
            else:
                part = schedule(item.benchmark.plan(own, planning), read_limits(own))
        require_small(index, len({row.entry.case for group, _ in part for row in group.rows}))
        plan += part
    options[0].resume = resume
    notes = [*(config.notes if config else []), *planning.notes]
    return PlannedFile(_told_apart(plan), options[0], safe_name(stem) or "suite", notes)


def _is_toml(path: Path, text: str) -> bool:
    if path.suffix.lower() in (".toml", ".config"):
        return path.suffix.lower() == ".toml"
    return bool(re.search(r"^\s*\[", text, re.MULTILINE))


def _require_taken(overrides: Settings, items: Sequence[Item], path: Path) -> None:
    flags = sorted({flag_of(key) for item in items for key in item.benchmark.parser.option_names()})
    for flag in map(flag_of, overrides):
        if flag not in flags:
            known = [*flags, "--dry-run", "--filter", "--tool-python"]
            raise InputError(f"no benchmark of {path} takes {flag}; {suggestion(flag, known)}")


def _require_named(overrides: Settings, options: argparse.Namespace, planning: Planning) -> None:
    """What a file names may be missing here. What the command line names may not."""
    if "device" in overrides:
        require_devices(options.device)
    if "framework" in overrides and options.framework:
        requests = contestants.parse_requests(options.framework, planning.defined)
        for contestant in contestants.resolve(requests):
            if contestant.missing:
                raise InputError(contestant.missing)
    data = overrides["data"].texts[-1] if "data" in overrides else "synthetic"
    if data != "synthetic" and not os.path.exists(os.path.expanduser(data)):
        raise InputError(f"--data: {data}: no such folder; for random data, write --data synthetic")


def _size_limit(
    items: Sequence[Item], options: Sequence[argparse.Namespace]
) -> Callable[[int, int], None]:
    """Checks the lists' products now. Returns a check to make as each true count becomes known."""
    counts = [
        math.prod(
            len(set(values))
            for key, values in vars(own).items()
            if isinstance(values, list) and values and key not in ("framework", "param", "gpus")
        )
        for own in options
    ]

    def require_small(index: int, count: int) -> None:
        counts[index] = count
        if (total := sum(counts)) > MOST_CASES:
            place = items[counts.index(max(counts))].place()
            raise InputError(
                f"{place}: the sweeps have {total:,} cases; the limit is {MOST_CASES:,}"
            )

    require_small(0, counts[0])
    return require_small


def _told_apart(plan: Sequence[Scheduled]) -> list[Scheduled]:
    """A case that a file has twice runs twice, and needs an id of its own."""
    seen: Counter[object] = Counter()
    result = []
    for group, limits in plan:
        names = [group.id, *((row.entry.case, row.entry.label) for row in group.rows)]
        number = 1 + max(seen[name] for name in names)
        for name in names:
            seen[name] = number
        result.append((_repeated(group, number) if number > 1 else group, limits))
    return result


def _repeated(group: PlannedGroup, number: int) -> PlannedGroup:
    rows = []
    for row in group.rows:
        case, parameters = f"{row.entry.case}/repeat={number}", row.entry.parameters
        entry = msgspec.structs.replace(
            row.entry, case=case, parameters={**parameters, "repeat": number}
        )
        rows.append(replace(row, entry=entry))
    return PlannedGroup(f"{group.id}/repeat={number}", rows)
