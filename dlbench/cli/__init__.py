"""The command line. A command's module is imported only when that command runs."""

import importlib
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence

from dlbench._version import __version__
from dlbench.cli.parser import Parser
from dlbench.console.messages import OutputError, fill_closed_streams, say
from dlbench.errors import DiskFull, InputError
from dlbench.system.redaction import remember_secrets

_COMMANDS = {
    "micro": "compare frameworks on one kernel",
    "macro": "compare frameworks on a whole model",
    "explain": "find the kernels behind a model's time",
    "judge": "check a kernel of your own, and time it against its reference",
    "serving": "find how much load a server or a model can take, and compare two",
    "pytest": "time the tests that you wrote for pytest-benchmark",
    "bisect": "find the commit that made a benchmark slower",
    "comm": "measure what moving a tensor costs",
    "run": "run a suite, or a config of the original dlbench",
    "check-tool": "check a tool script against its protocol",
    "compare": "compare two result files, or gate on a regression",
    "report": "print result files, or make a page of them",
    "doctor": "check each framework, and this machine",
    "cache": "show or clear the exports that are kept between runs",
    "env": "create, list or remove a framework's own environment",
}
_POINTS = re.compile("`dlbench |belongs to `")  # The message names a better command already.


def main(arguments: Sequence[str] | None = None) -> int:
    return guarded(_dispatch, sys.argv[1:] if arguments is None else arguments)


def _dispatch(words: Sequence[str]) -> int:
    try:
        return _run(words)
    except InputError as error:
        from dlbench.cli.pointers import better_command

        command, word = (
            [*words, "", ""][:2] if words and words[0] in _COMMANDS else ["", *words, ""][:2]
        )
        is_about_it = command not in ("bisect", "check-tool", "env") and word and word in str(error)
        if (
            is_about_it
            and not _POINTS.search(str(error))
            and (better := better_command(command, word))
        ):
            raise InputError(
                f"{str(error).partition('; choose from')[0]}; try `{better}`"
            ) from None
        raise


def _run(words: Sequence[str]) -> int:
    parser = Parser("dlbench", "Which framework, version or setting is faster, and by how much?")
    parser.add_argument("--version", action="version", version=f"dlbench {__version__}")
    command = parser.choose("command", _COMMANDS, words).replace("-", "_")
    status: int = importlib.import_module(f"dlbench.cli.commands.{command}").run(words[1:])
    return status


def guarded(command: Callable[[Sequence[str]], int], words: Sequence[str]) -> int:
    """Turns the errors that a user can cause into one line and an exit status."""
    fill_closed_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    remember_secrets(words)
    try:
        return command(list(words))
    except InputError as error:
        say(f"error: {error}")
        return 2
    except (OutputError, DiskFull) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
