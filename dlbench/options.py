"""Options, declared once for the command line, for suites and for Python.

A command's options are a frozen dataclass, each field of which is made by a function here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from dlbench.errors import OptionError
from dlbench.specs.options import choice, comma_list, positive, suggestion

T = TypeVar("T")


@dataclass(frozen=True)
class Flag:
    """How one option is read."""

    parse: Callable[[str], Any]  # Raises ValueError with the cause.
    metavar: str
    help: str
    section: str  # Of --help.
    form: Literal["one", "list", "repeated", "switch"] = "one"
    is_path: bool = False  # In a suite it is relative to the suite.

    @property
    def is_on_or_off(self) -> bool:
        return set(self.metavar.split("|")) == {"on", "off"}

    def read(self, texts: Sequence[str]) -> Any:
        if self.form == "list":
            return tuple(value for text in texts for value in comma_list(text, self.parse))
        values = tuple(map(self.parse, texts))
        return values if self.form == "repeated" else values[-1]


@dataclass(frozen=True)
class Given:
    """What a user wrote for one option."""

    texts: list[str]  # The option is given once with each.
    place: Callable[[], str] | None = None  # The file and line, which can be slow to find.
    one_only: bool = False  # A list is a mistake where one value is wanted; else the last counts.


def _field(flag: Flag, default: object) -> Any:
    return field(default=default, metadata={"flag": flag})


def one(
    parse: Callable[[str], T], metavar: str, about: str, section: str = "", is_path: bool = False
) -> T | None:
    """Declares an option with one value. On a command line, the last one counts."""
    flag = Flag(parse, metavar, about, section, is_path=is_path or parse is Path)
    return cast(T | None, _field(flag, None))


def many(parse: Callable[[str], T], metavar: str, about: str, section: str = "") -> tuple[T, ...]:
    """A comma list."""
    return cast(tuple[T, ...], _field(Flag(parse, metavar, about, section, "list"), ()))


def repeated(
    parse: Callable[[str], T], metavar: str, about: str, section: str = ""
) -> tuple[T, ...]:
    """Declares an option that is given once for each value, which may have commas."""
    flag = Flag(parse, metavar, about, section, "repeated", is_path=parse is Path)
    return cast(tuple[T, ...], _field(flag, ()))


def switch(about: str, section: str = "") -> bool:
    """Declares an option with no value on a command line. Elsewhere it is `on` or `off`."""
    flag = Flag(lambda text: choice("on", "off")(text) == "on", "on|off", about, section, "switch")
    return cast(bool, _field(flag, False))


def format_option(*others: str) -> str | None:
    known = ["table", "csv", "jsonl", "markdown", *others]
    return one(choice(*known), "|".join(known), "how the rows are printed (default: table)")


def verbose_option() -> bool:
    return switch("print every column and note")


def metric_option(usual: str) -> Literal["wall", "device"] | None:
    about = f"the time that ratios and verdicts rest on (default: {usual})"
    parse = choice("wall", "device")
    return one(lambda text: "wall" if parse(text) == "wall" else "device", "wall|device", about)


def percent(text: str) -> float:
    """Parses a percentage into a fraction."""
    return positive(1e6, or_zero=True)(text.removesuffix("%")) / 100


def declared_flags(options: type) -> dict[str, Flag]:
    """A `{name}` in a flag's help stands for that attribute of the class."""
    names = {name: getattr(options, name) for name in dir(options)}
    flags = {field.name: field.metadata["flag"] for field in fields(options) if field.metadata}
    return {name: replace(flag, help=flag.help.format_map(names)) for name, flag in flags.items()}


def read_values(flags: Mapping[str, Flag], given: Mapping[str, Given]) -> dict[str, Any]:
    """Parses the given options' texts. Raises OptionError."""
    values = {}
    for name, setting in given.items():
        if name not in flags:
            raise OptionError(name, f"there is no such option; {suggestion(name, list(flags))}")
        try:
            if (
                flags[name].form == "one"
                and len(setting.texts) > 1
                and (setting.place or setting.one_only)
            ):
                raise ValueError("it takes one value, and not a list")
            values[name] = flags[name].read(setting.texts)
        except ValueError as error:
            raise OptionError(name, str(error)) from None
    return values
