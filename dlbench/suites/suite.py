"""From a TOML suite to its benchmarks and contestants."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from dlbench.cli.planning import Benchmark
from dlbench.comm import command as comm
from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant, Request
from dlbench.errors import InputError
from dlbench.macro import command as macro
from dlbench.macro.models import MODELS
from dlbench.micro import command as micro
from dlbench.specs.kernel import kernel_names
from dlbench.specs.options import suggestion
from dlbench.suites.items import Item, Setting, Settings, layered
from dlbench.suites.toml_file import Table, read_toml
from dlbench.system.environments import is_version

FORMAT = 1
_COMMANDS = ("micro", "macro", "comm")
_WHOLE_RUN = ("seed", "start", "output", "format", "resume")
_PATHS = ("cases", "data", "ca", "token_file", "hosts", "output")
_SWITCHES = ("vendor_kernels", "tls", "momentum", "clip")


@dataclass(frozen=True)
class Suite:
    items: list[Item]
    defined: dict[str, Contestant]
    resume: bool


def read_suite(path: Path, overrides: Settings) -> Suite:
    top, folder = read_toml(path), path.parent
    if (version := top.values.get("suite_format", FORMAT)) != FORMAT:
        top.refuse("suite_format", f"this dlbench reads format {FORMAT}, and not {version!r}")
    top.allow(["description", "suite_format", "defaults", "contestants", "benchmark"], "a suite")
    named = [pair for table in top.tables("benchmark") for pair in _benchmarks(table, folder)]
    if not named:
        top.refuse(None, 'there is no benchmark; add [[benchmark]] and, under it, micro = "gemm"')
    listed, defaults = top.table("contestants"), top.table("defaults")
    defined = {label: _contestant(label, listed.table(label), folder) for label in listed.as_typed}
    defaults.allow(
        sorted({key for _, own in named for key in own.parser.option_names()}), "[defaults]"
    )
    if not isinstance(resume := defaults.values.get("resume", False), bool):
        defaults.refuse("resume", "resume must be true or false")
    everyone = {"framework": Setting(list(defined), listed.place)} if defined else {}
    shared, items = _settings(defaults, folder), []
    for table, benchmark in named:
        layers = [everyone, shared, _settings(table, folder), overrides]
        keys = benchmark.parser.option_names()
        settings = {key: own for key, own in layered(*layers).items() if key in keys}
        items.append(Item(benchmark, settings, table.place))
    return Suite(items, defined, resume)


def _benchmarks(table: Table, folder: Path) -> list[tuple[Table, Benchmark]]:
    if len(commands := [key for key in _COMMANDS if key in table.values]) != 1:
        examples = 'micro = "gemm", macro = "resnet" or comm = "grpc"'
        table.refuse(None, f"a benchmark needs exactly one of {examples}")
    [command], found = commands, []
    for name in _texts(table, command):
        benchmark = _find(table, command, name, folder)
        table.allow([command, *benchmark.parser.option_names()], f"{command} {name}")
        found.append((table, benchmark))
    for key in table.values.keys() & _WHOLE_RUN:
        table.refuse(key, f"{key} is one for the whole run; move it under [defaults]")
    return found


def _find(table: Table, command: str, name: str, folder: Path) -> Benchmark:
    known = {"micro": [*kernel_names(), "grpc"], "macro": list(MODELS), "comm": comm.MEASURING}
    if command != "comm" and name.lower().endswith(".py"):
        name = _beside(folder, name)
    elif (name := name.lower()) not in known[command]:
        table.refuse(command, f"{command} has no {name!r}; {suggestion(name, known[command])}")
    if command == "macro":
        return macro.benchmark(name)
    return comm.benchmark(name) if name in comm.MEASURING else micro.benchmark(name)


def _beside(folder: Path, text: str) -> str:
    return os.path.join(folder, os.path.expanduser(text))


def _texts(table: Table, key: str) -> list[str]:
    values = table.values[key] if isinstance(table.values[key], list) else [table.values[key]]
    texts = []
    for value in values:
        if isinstance(value, bool) and key in _SWITCHES:
            value = "on" if value else "off"
        if type(value) not in (str, int, float) or not str(value).isprintable():
            table.refuse(key, f"{key} takes text or numbers, and not {str(value)[:40]!r}")
        if key not in _PATHS and re.fullmatch(r"\s*[0-9]+,[0-9]+\s*", text := str(value)):
            table.refuse(
                key, f"{key}: {text!r} could be one number or two; write a point, or a list"
            )
        texts.append(str(value))
    if not texts:
        table.refuse(key, f"{key} is an empty list")
    return texts


def _settings(table: Table, folder: Path) -> dict[str, Setting]:
    settings = {}
    for key in table.values:
        if key in (*_COMMANDS, "resume"):
            continue
        if key == "param" and isinstance(table.values[key], dict):
            own = table.table(key)
            texts = [f"{name}={','.join(_texts(own, name))}" for name in own.values]
        else:
            texts = _texts(table, key)
        if key in _PATHS and (key, texts[0].lower()) != ("data", "synthetic"):
            texts = [_beside(folder, text) for text in texts]
        elif key == "data":
            texts = [text.lower() for text in texts]
        elif key == "framework":
            near = functools.partial(_interpreter_beside, folder)
            texts = [re.sub(r"(?<=@)[^,]+", lambda at: near(at[0]), text) for text in texts]  # noqa: B023
        settings[key] = Setting(texts, functools.partial(table.place, key))
    return settings


def _interpreter_beside(folder: Path, where: str) -> str:
    """A bare word is a version, or a command on the PATH."""
    return _beside(folder, where) if os.sep in where else where


def _contestant(label: str, table: Table, folder: Path) -> Contestant:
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
        framework = contestants.known_framework(table.values.get("framework", label))
    except InputError as error:
        table.refuse("framework" if "framework" in table.values else None, str(error))
    where = _interpreter_beside(folder, python) if python else version
    request = Request(label, framework, where, variables=_variables(table.table("env")))
    return contestants.resolve([request], lenient=True)[0]


def _variables(table: Table) -> tuple[tuple[str, str], ...]:
    for name, value in table.as_typed.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            table.refuse(name, f"{name!r} cannot be the name of an environment variable")
        if type(value) not in (str, int) or "\0" in str(value):
            table.refuse(name, f'{name} must be text in "quotes"')
        if name == "CUDA_VISIBLE_DEVICES":
            table.refuse(name, f"{name} would renumber the GPUs; choose one with `device`")
    return tuple((name, str(value)) for name, value in table.as_typed.items())
