"""argparse, with mistakes reported in one line."""

import argparse
import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from dlbench.errors import InputError
from dlbench.specs.options import choice, flag_of, suggestion

FORMATS = ("table", "csv", "jsonl", "markdown")


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(prog, description=description, epilog=epilog, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(message.removeprefix("argument "))

    def choose(self, kind: str, summaries: dict[str, str], words: Sequence[str]) -> str:
        """The subcommand that `words` begin with. With none, prints the help and exits."""
        if words and words[0] in summaries:
            return words[0]
        if words and not words[0].startswith("-"):
            raise InputError(f"no {kind} {words[0]!r}; {suggestion(words[0], list(summaries))}")
        subparsers = self.add_subparsers(
            title=f"{kind}s", metavar=kind.upper(), parser_class=argparse.ArgumentParser
        )
        for name, summary in summaries.items():
            subparsers.add_parser(name, help=summary)
        self.parse_known_args(words[:1] or ["--help"])
        raise InputError(f"name a {kind} before {words[0]}: {', '.join(summaries)}")

    def read_known(self, words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        joined: list[str] = []
        for word in words:
            # argparse would take a value such as `-1,2` for an option.
            if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
                joined[-1] += "=" + word
            else:
                joined.append(word)
        return self.parse_known_args(joined)

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        options, unknown = self.read_known(words)
        if unknown:
            flags = list(self._option_string_actions)
            close = difflib.get_close_matches(unknown[0].partition("=")[0], flags, n=1)
            advice = f"did you mean {close[0]}?" if close else f"see `{self.prog} --help`"
            raise InputError(f"unexpected {unknown[0]!r}; {advice}")
        return options

    def option_names(self) -> list[str]:
        """Its options, as a suite names them."""
        flags = [flag for flag in self._option_string_actions if flag not in ("-h", "--help")]
        return [flag[2:].replace("-", "_") for flag in flags]

    def takes_many(self, key: str) -> bool:
        action = self._option_string_actions.get(flag_of(key))
        return isinstance(action, argparse._AppendAction)

    def add_format(self, *others: str) -> None:
        self.add_argument(
            "--format",
            type=argument_type(choice(*FORMATS, *others)),
            default="table",
            metavar="|".join([*FORMATS, *others]),
            help="how the rows are printed (default: table)",
        )


def with_default(subcommand: str, words: Sequence[str]) -> Sequence[str]:
    """Puts it before words that name none, unless they ask for help."""
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        return [subcommand, *words]
    return words


def argument_type(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Has argparse show the parser's own message."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def positive(most: float, or_zero: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a number") from None
        if not (0 < number <= most or (or_zero and number == 0)):
            least = "at least 0" if or_zero else "above 0"
            raise ValueError(f"{text} is not {least} and at most {most:g}")
        return number

    return parse
