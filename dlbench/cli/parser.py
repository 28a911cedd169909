"""argparse, with mistakes reported in one line."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from dlbench.cli.examples import examples_for
from dlbench.errors import InputError
from dlbench.options import Flag, Given, declared_flags, read_values
from dlbench.specs.options import flag_of, near_miss, suggestion

Options = TypeVar("Options")


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(
            prog.replace("%", "%%"), description=description, epilog=epilog, allow_abbrev=False
        )

    def format_help(self) -> str:
        return super().format_help() + examples_for(self.prog)

    def error(self, message: str) -> NoReturn:
        raise InputError(message.removeprefix("argument "))

    def choose(self, kind: str, summaries: dict[str, str], words: Sequence[str]) -> str:
        """The subcommand that `words` begin with. With none, prints the help and exits."""
        if not (words and words[0] in summaries):
            self.refuse_choice(kind, summaries, words)
        return words[0]

    def refuse_choice(self, kind: str, summaries: dict[str, str], words: Sequence[str]) -> NoReturn:
        if words and not words[0].startswith("-"):
            raise InputError(f"no {kind} {words[0]!r}; {suggestion(words[0], list(summaries))}")
        subparsers = self.add_subparsers(
            title=f"{kind}s", metavar=kind.upper(), parser_class=argparse.ArgumentParser
        )
        for name, summary in summaries.items():
            subparsers.add_parser(name, help=summary)
        self.parse_known_args(words[:1] or ["--help"])
        raise InputError(f"name a {kind} before {words[0]}: {', '.join(summaries)}")

    def _add_flags(self, flags: Mapping[str, Flag], usual_section: str) -> None:
        """argparse only collects their texts."""
        sections: dict[str, Any] = {"": self}
        for name, flag in flags.items():
            if (title := flag.section or usual_section) not in sections:
                sweeps = "A comma list sweeps." if flag.form == "list" else None
                sections[title] = self.add_argument_group(title, sweeps)
            how: dict[str, Any] = {"action": "append", "metavar": flag.metavar}
            how = {"action": "append_const", "const": "on"} if flag.form == "switch" else how
            sections[title].add_argument(flag_of(name), help=flag.help.replace("%", "%%"), **how)

    def read_known(self, words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        joined: list[str] = []
        for word in words:
            # argparse would take a value such as `-1,2` for an option.
            if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
                joined[-1] += "=" + word
            else:
                joined.append(word)
        return self.parse_known_args(joined)

    def read(
        self,
        flags: Mapping[str, Flag],
        make: Callable[[dict[str, Given]], Options],
        words: Sequence[str],
        section: str = "",
        advise: Callable[[str], str | None] = lambda option: None,
    ) -> tuple[Options, argparse.Namespace]:
        """The options that `make` reads from the flags' texts, and the positional arguments.

        `advise` may know where an option belongs that is not among the flags.
        """
        self._add_flags(flags, section)
        found, unknown = self.read_known(words)
        options = make({name: Given(vars(found)[name]) for name in flags if vars(found)[name]})
        if unknown:
            word = unknown[0].partition("=")[0]
            option = word[2:].replace("-", "_") if word.startswith("--") else ""
            if option not in flags and (advice := advise(option)):
                raise InputError(f"{word} is not an option of `{self.prog}`; {advice}")
            close = near_miss(word, ["--help", *map(flag_of, flags)])
            advice = f"did you mean {close}?" if close else f"see `{self.prog} --help`"
            raise InputError(f"unexpected {unknown[0]!r}; {advice}")
        return options, found

    def read_options(
        self, kind: type[Options], words: Sequence[str]
    ) -> tuple[Options, argparse.Namespace]:
        flags = declared_flags(kind)
        return self.read(flags, lambda given: kind(**read_values(flags, given)), words)


def with_files_named(words: Sequence[str], option: str, flags: Mapping[str, Flag]) -> list[str]:
    """Gives `option` each word that is no option's value, and is of the kind that it takes."""
    suffix = ".py" if flags[option].metavar.endswith(".py") else ""
    valued = {flag_of(name) for name, flag in flags.items() if flag.form != "switch"}
    return [
        f"{flag_of(option)}={word}"
        if word.lower().endswith(suffix) and not word.startswith("-") and before not in valued
        else word
        for before, word in zip(["", *words], words, strict=False)
    ]
