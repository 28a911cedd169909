"""One benchmark of a file, read as the command line that says the same."""

import argparse
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dlbench.cli.planning import Benchmark
from dlbench.errors import InputError
from dlbench.specs.options import flag_of

# One of these two ways to size a run replaces the other, where it is given more specifically.
_RIVALS = {"detect": ("budget", "replicates"), "budget": ("detect",), "replicates": ("detect",)}

Place = Callable[[], str]  # The file and line. Finding them can be slow, so it waits for an error.


@dataclass(frozen=True)
class Setting:
    texts: list[str]  # The option is given once with each.
    place: Place | None = None  # None on the command line.


Settings = Mapping[str, Setting]


def layered(*layers: Settings) -> dict[str, Setting]:
    """A later layer overrides an earlier one."""
    settings: dict[str, Setting] = {}
    for layer in layers:
        for rival in (rival for key in layer for rival in _RIVALS.get(key, ())):
            settings.pop(rival, None)
        settings.update(layer)
    return settings


@dataclass(frozen=True)
class Item:
    benchmark: Benchmark
    settings: Settings
    place: Place

    def options(self) -> argparse.Namespace:
        parser, words = self.benchmark.parser, []
        with self.blamed():
            for key, own in self.settings.items():
                texts, flag = own.texts, flag_of(key)
                if parser.takes_many(key) and key != "param":
                    texts = [",".join(texts)]  # argparse is quadratic in the number of words.
                elif own.place and len(texts) > 1 and key != "param":
                    raise InputError(f"{flag} takes one value, and not a list")
                words += [f"{flag}={text}" for text in texts]
            return parser.read(words)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives an error the line of the setting that it names, or else the benchmark's."""
        try:
            yield
        except InputError as error:
            named = re.match(r"--([\w-]+)", message := str(error))
            setting = self.settings.get(key := named[1].replace("-", "_")) if named else None
            if not (named and setting):
                raise InputError(f"{self.place()}: {message}") from None
            if setting.place is None:
                raise
            raise InputError(f"{setting.place()}: {key}{message[named.end() :]}") from None
