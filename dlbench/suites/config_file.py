"""Parses a config file of the original dlbench."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dlbench.errors import InputError
from dlbench.specs.cells import plain_number
from dlbench.specs.options import integer
from dlbench.suites.items import require_few_benchmarks

LABELS = ("flag", "cpu_name", "device_name", "gpu_name", "cuda", "cudnn", "cuda_driver")
_KEYS = (*LABELS, "tools", "experiments", "host_file", "cpu_count")
_FIELDS = (
    "type",
    "network",
    "device ids",
    "device count",
    "batch size",
    "epochs",
    "epoch size",
    "learning rate",
)


@dataclass(frozen=True)
class Experiment:
    line: int
    kind: str
    network: str
    gpus: tuple[int, ...]  # Empty on the CPU.
    count: int  # Threads on the CPU, and otherwise ranks over all hosts.
    batch_size: int
    epochs: int
    epoch_size: int
    lr: float


@dataclass
class Config:
    tools: list[str] = field(default_factory=list)
    experiments: list[Experiment] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    host_file: str | None = None
    cpu_count: int | None = None
    lines: dict[str, int] = field(default_factory=dict)  # Of each key.


def parse_config(text: str, name: str, warn: Callable[[str], None]) -> Config:
    config = Config()
    for line, key, value in _statements(text, name):
        try:
            if key is None:
                config.experiments.append(_experiment(line, value))
            elif key not in _KEYS:
                if close := difflib.get_close_matches(key, _KEYS, n=1):
                    raise ValueError(f"no key is called {key!r}; did you mean {close[0]}?")
                warn(f"{name}:{line}: ignoring the key {key!r}")
            else:
                if key in config.lines:
                    warn(f"{name}:{line}: this {key} replaces that of line {config.lines[key]}")
                config.lines[key] = line
                _assign(config, key, value)
        except ValueError as error:
            raise InputError(f"{name}:{line}: {error}") from None
        require_few_benchmarks(f"{name}:{line}", len(config.experiments))
    if not config.experiments:
        raise InputError(f"{name}:1: there is no experiment between `experiments: {{` and `}}`")
    return config


def _statements(text: str, name: str) -> Iterator[tuple[int, str | None, str]]:
    """Yields each key with its value, and each row with no key."""
    opened = 0
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.partition("#")[0].replace("\ufeff", "").strip()
        if opening := re.match(r"(experiments\s*:?\s*)?\{", line, re.IGNORECASE):
            if opened:
                raise InputError(f"{name}:{number}: the `{{` of line {opened} is still open")
            opened, line = number, line[opening.end() :]
        if opened:
            row, closing, line = line.partition("}")
            if re.match(r"[\w ]+:[^;]*;?$", row):
                raise InputError(f"{name}:{number}: the `{{` of line {opened} needs its `}}` first")
            if re.search(r"[^;\s]", row):
                yield number, None, row
            opened = 0 if closing else opened
        if not (line := re.sub(r"^[;\s]+|[;\s]+$", "", line)):
            continue
        key, colon, value = line.partition(":")
        key = re.sub(r"[\s-]+", "_", key.strip().lower())
        if not (colon and re.fullmatch(r"\w+", key)) and key != "experiments":
            hint = "; a row belongs between `{` and `}`" if line.count(";") > 2 else ""
            raise InputError(
                f"{name}:{number}: {line[:40]!r} is not of the form `key: value`{hint}"
            )
        if key != "experiments":
            yield number, key, value.strip()
        elif value.strip():
            raise InputError(f"{name}:{number}: the experiments belong between `{{` and `}}`")
    if opened:
        raise InputError(f"{name}:{opened}: this `{{` has no `}}`; was the file cut short?")


def _assign(config: Config, key: str, value: str) -> None:
    value = quoted[2] if (quoted := re.fullmatch(r"""(["'])([^"']*)\1""", value)) else value
    value = "" if value.lower() == "none" else value
    if key == "tools":
        config.tools = list(dict.fromkeys(filter(None, re.split(r"[,;\s]+", value))))
        for tool in config.tools:
            if not re.fullmatch(r"\w[\w.+-]{0,99}", tool):
                raise ValueError(f"{tool[:40]!r} cannot be the name of a tool")
    elif key == "host_file":
        if not value.isprintable():
            raise ValueError(f"{value[:40]!r} cannot be the path of a file")
        config.host_file = value or None
    elif key == "cpu_count":
        config.cpu_count = _whole(value, key) if value else None
    elif value:
        config.labels[key] = value
    else:
        config.labels.pop(key, None)


def _whole(text: str, what: str, least: int = 1) -> int:
    try:
        return integer(least)(plain_number(text.replace("–", "-")))
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


def _rate(text: str) -> float:
    if re.fullmatch("[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError(f"learning rate: the comma in {text!r} is ambiguous; write a point")
    decimal = re.fullmatch(r"\+?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?", text, re.IGNORECASE)
    if not (decimal and 0 < (rate := float(text.replace(",", "."))) <= 1e6):
        raise ValueError(f"learning rate: {text[:40]!r} is not a number above 0, and up to 1e6")
    return rate


def _experiment(line: int, row: str) -> Experiment:
    cells = [cell.strip() for cell in re.sub(r"[;\s]+$", "", row).split(";")]
    if len(cells) != len(_FIELDS):
        raise ValueError(f"this row has {len(cells)} fields, and not 8: {'; '.join(_FIELDS)}")
    for what, cell in zip(_FIELDS[:2], cells, strict=False):
        if not re.fullmatch(r"\w[\w.+-]{0,99}", cell):
            raise ValueError(f"{cell[:40]!r} cannot be the name of a {what}")
    ids = [_whole(cell.strip(), "device id", -1) for cell in cells[2].removesuffix(",").split(",")]
    if (-1 in ids and len(ids) > 1) or max(ids) > 9999:
        raise ValueError(f"device ids: {cells[2][:40]!r} is neither -1, for the CPU, nor GPUs")
    count, batch_size, epochs = map(_whole, cells[3:6], _FIELDS[3:6])
    if not (epoch_size := _whole(cells[6], "epoch size", -1)):
        raise ValueError("epoch size: 0 is neither a number of samples nor -1, for all")
    gpus = () if ids == [-1] else tuple(ids)
    return Experiment(
        line, cells[0], cells[1], gpus, count, batch_size, epochs, epoch_size, _rate(cells[7])
    )
