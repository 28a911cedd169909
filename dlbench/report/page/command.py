"""The command that runs a result file's measurements again."""

import hashlib
import shlex
from pathlib import PurePath

from dlbench.results.records import Header

_FILE_OPTIONS = ("--output", "--format")  # They change no measurement.


def command_lines(header: Header) -> list[str]:
    words = [
        word
        for before, word in zip(["", *header.command], header.command, strict=False)
        if word not in ("--resume", "--retry-failed")
        and before not in _FILE_OPTIONS
        and word.partition("=")[0] not in _FILE_OPTIONS
    ]
    lines = _writing_suite(header.suite, words) if header.suite else []
    variables = [shlex.quote(f"{name}={value}") for name, value in header.machine.variables.items()]
    return [
        *lines,
        " ".join([*(["env"] if variables else []), *variables, shlex.join(["dlbench", *words])]),
    ]


def _writing_suite(suite: list[str], words: list[str]) -> list[str]:
    """Puts a copy's name in `words`. It lies beside the suite, whose paths are relative."""
    is_value = [before.startswith("--") and "=" not in before for before in ["", *words]]
    place = next(
        (n for n in range(1, len(words)) if not (is_value[n] or words[n].startswith("--"))), None
    )
    if place is None:
        return []
    typed, digest = PurePath(words[place]), hashlib.sha256("\n".join(suite).encode()).hexdigest()
    words[place] = str(copy := typed.parent / f"{typed.stem}-{digest[:8]}.toml")
    folder = [shlex.join(["mkdir", "-p", "--", str(copy.parent)])] if copy.parent.parts else []
    return [
        *folder,
        "printf '%s\\n' \\",
        *(f"  {shlex.quote(line)} \\" for line in suite),
        f"  > {shlex.quote(str(copy))}",
    ]
