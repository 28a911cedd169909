"""From a TOML suite to its benchmarks and contestants."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant, Wanted
from dlbench.errors import InputError
from dlbench.options import Flag, Given
from dlbench.suites.items import GivenOptions, Item, layered, require_few_benchmarks
from dlbench.suites.toml_file import TomlTable, read_toml
from dlbench.system.environments import is_version
from dlbench.system.text_files import TextFile
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Benchmark
from dlbench.workloads.option_owners import owners_of

FORMAT = 1
_WHOLE_RUN = ("seed", "start", "output", "format", "verbose", "resume", "retry_failed")


@dataclass(frozen=True)
class Suite:
    items: list[Item]
    defined: dict[str, Contestant]


def read_suite(file: TextFile, overrides: GivenOptions) -> Suite:
    top, folder = read_toml(file), file.path.parent
    if (version := top.values.get("suite_format", FORMAT)) != FORMAT:
        top.refuse("suite_format", f"this dlbench reads format {FORMAT}, and not {version!r}")
    top.allow(["description", "suite_format", "defaults", "contestants", "benchmark"], "a suite")
    tables, find = top.tables("benchmark"), functools.cache(registry.require_benchmark)
    names = [
        table.values[key] for table in tables for key in registry.COMMANDS if key in table.values
    ]
    count = sum(len(name) if isinstance(name, list) else 1 for name in names)
    require_few_benchmarks(f"{file.path}:1", count)
    named = [pair for table in tables for pair in _benchmarks(table, folder, find)]
    if not named:
        top.refuse(None, 'there is no benchmark; add [[benchmark]] and, under it, micro = "gemm"')
    listed, defaults = top.table("contestants"), top.table("defaults")
    defined = {label: _contestant(label, listed.table(label), folder) for label in listed.as_typed}
    defaults.allow(
        sorted({key for _, benchmark in named for key in benchmark.flags}), "[defaults]", owners_of
    )
    for switch in ("resume", "retry_failed"):
        if not isinstance(defaults.values.get(switch, False), bool):
            defaults.refuse(switch, f"{switch} must be true or false")
    everyone = {"framework": Given(list(defined), listed.place)} if defined else {}
    items = []
    for table, benchmark in named:
        settings = [_settings(layer, benchmark.flags, folder) for layer in (defaults, table)]
        given = layered(everyone, *settings, overrides).items()
        items.append(Item(benchmark, {k: v for k, v in given if k in benchmark.flags}, table.place))
    return Suite(items, defined)


def _benchmarks(
    table: TomlTable, folder: Path, find: Callable[[str, str], Benchmark[Any]]
) -> list[tuple[TomlTable, Benchmark[Any]]]:
    if len(commands := [key for key in registry.COMMANDS if key in table.values]) != 1:
        keys = ", ".join(registry.COMMANDS)
        table.refuse(None, f'a benchmark needs exactly one of {keys}, as in micro = "gemm"')
    [command], found = commands, []
    for name in _texts(table, command):
        try:
            benchmark = find(command, _located(folder, command, name))
        except InputError as error:
            table.refuse(command, str(error))
        table.allow([command, *benchmark.flags], f"{command} {name}", owners_of)
        found.append((table, benchmark))
    for key in table.values.keys() & _WHOLE_RUN:
        table.refuse(key, f"{key} is one for the whole run; move it under [defaults]")
    return found


def _located(folder: Path, command: str, name: str) -> str:
    """A file or a model's folder is relative to the suite. Another name stays as it is."""
    if name.startswith("hf:"):
        return f"hf:{path}" if os.path.isdir(path := _beside(folder, name[3:])) else name
    return _beside(folder, name) if registry.is_path(command, name, folder) else name


def _beside(folder: Path, text: str) -> str:
    return os.path.join(folder, os.path.expanduser(text))


def _texts(table: TomlTable, key: str, flag: Flag | None = None) -> list[str]:
    values = table.values[key] if isinstance(table.values[key], list) else [table.values[key]]
    texts = []
    for value in values:
        if isinstance(value, bool) and flag and flag.is_on_or_off:
            value = "on" if value else "off"
        if type(value) not in (str, int, float) or not str(value).isprintable():
            table.refuse(key, f"{key} takes text or numbers, and not {str(value)[:40]!r}")
        if not (flag and flag.is_path) and re.fullmatch(r"\s*[0-9]+,[0-9]+\s*", text := str(value)):
            table.refuse(
                key, f"{key}: {text!r} could be one number or two; write a point, or a list"
            )
        texts.append(str(value))
    if not texts:
        table.refuse(key, f"{key} is an empty list")
    return texts


def _settings(table: TomlTable, flags: Mapping[str, Flag], folder: Path) -> dict[str, Given]:
    settings = {}
    for key in filter(flags.__contains__, table.values):
        if key == "param" and isinstance(table.values[key], dict):
            entry = table.table(key)
            texts = [f"{name}={','.join(_texts(entry, name))}" for name in entry.values]
        else:
            texts = _texts(table, key, flags[key])
        if flags[key].is_path and (key, texts[0].lower()) != ("data", "synthetic"):
            texts = [_beside(folder, text) for text in texts]
        elif key == "data":
            texts = [text.lower() for text in texts]
        elif key == "framework":
            near = functools.partial(_interpreter_beside, folder)
            texts = [re.sub(r"(?<=@)[^,]+", lambda at: near(at[0]), text) for text in texts]  # noqa: B023
        settings[key] = Given(texts, functools.partial(table.place, key))
    return settings


def _interpreter_beside(folder: Path, where: str) -> str:
    """A bare word is a version, or a command on the PATH."""
    return _beside(folder, where) if os.sep in where else where


def _contestant(label: str, table: TomlTable, folder: Path) -> Contestant:
    table.allow(["framework", "version", "python", "env"], "a contestant")
    if not label.isprintable() or "," in label or label != label.strip() or not label:
        table.refuse(None, f"{label!r} cannot be a label")
    for key in table.values.keys() - {"env"}:
        if not (isinstance(text := table.values[key], str) and text.isprintable()):
            table.refuse(key, f'{key} must be text in "quotes"')
    version, python = table.values.get("version"), table.values.get("python")
    if version and (python or not is_version(version)):
        table.refuse("version", "give either a version that `dlbench env` installed, or a python")
    try:
        name, *words = table.values.get("framework", label).split(":")
        framework, options = contestants.known_framework(name), contestants.parse_options(words)
    except InputError as error:
        table.refuse("framework" if "framework" in table.values else None, str(error))
    where = _interpreter_beside(folder, python) if python else version
    wanted = Wanted(
        label, framework, where, variables=_variables(table.table("env")), options=options
    )
    return contestants.resolve([wanted], lenient=True)[0]


def _variables(table: TomlTable) -> tuple[tuple[str, str], ...]:
    for name, value in table.as_typed.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            table.refuse(name, f"{name!r} cannot be the name of an environment variable")
        if type(value) not in (str, int) or "\0" in str(value):
            table.refuse(name, f'{name} must be text in "quotes"')
        if name == "CUDA_VISIBLE_DEVICES":
            table.refuse(name, f"{name} would renumber the GPUs; choose one with `device`")
    return tuple((name, str(value)) for name, value in table.as_typed.items())
