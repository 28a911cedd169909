"""`dlbench cache`."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.cli.parser import Parser
from dlbench.console.messages import show
from dlbench.errors import InputError
from dlbench.options import switch
from dlbench.report.cases import printable
from dlbench.report.numbers import size
from dlbench.system import cache


@dataclass(frozen=True)
class _Options:
    clear: bool = switch("remove them all")


def run(words: Sequence[str]) -> int:
    parser = Parser(
        "dlbench cache", "Show the references, exports and builds that are kept between runs."
    )
    options, _ = parser.read_options(_Options, words)
    for entry in cache.entries() if options.clear else ():
        try:
            shutil.rmtree(entry)
        except OSError as error:
            raise InputError(f"{entry}: cannot be removed: {error.strerror}") from None
    used = size(sum(map(cache.size_bytes, cache.entries())))
    show([printable(f"{cache.cache_folder()}: {used} of at most {size(cache.MOST_BYTES)}")])
    return 0
