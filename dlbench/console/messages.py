"""Results go to stdout, and everything else to stderr."""

import contextlib
import os
import sys
from collections.abc import Iterable

from dlbench.system.redaction import scrub

_ASCII = str.maketrans({"µ": "u", "±": "~", "×": "x", "÷": ":"})


class OutputError(Exception):
    """Stdout cannot be written."""


def fill_closed_streams() -> None:
    """Reopens closed streams, or the result file would take one's place and get its output.

    A closed stdout still fails when it is written to, so that `show` can say so.
    """
    for descriptor, name in enumerate(["stdin", "stdout", "stderr"]):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR if name == "stderr" else os.O_RDONLY), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))


def say(message: str) -> None:
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in scrub(message))
    with contextlib.suppress(OSError):  # A full or closed stderr must not end a run.
        print(f"dlbench: {line}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"


def show(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        for line in lines:
            if not encoding.lower().startswith("utf"):
                line = line.translate(_ASCII)
            print(line.encode(encoding, "replace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OutputError(f"stdout cannot be written: {error.strerror}") from None
