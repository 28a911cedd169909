"""The suites that come with dlbench."""

import os
from pathlib import Path

from dlbench import native
from dlbench.errors import InputError
from dlbench.specs.options import suggestion


def shipped_suites() -> dict[str, Path]:
    """A checkout has them in benchmarks/, and a wheel beside its native modules."""
    checkout = Path(__file__).parents[2]
    in_checkout = (checkout / "csrc").is_dir()
    folder = checkout / "benchmarks" if in_checkout else Path(native.directory(), "shipped")
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_file(text: str) -> Path:
    """A file of that name comes before a shipped suite."""
    path, shipped = Path(text), shipped_suites()
    if text.lower() in shipped and not path.is_file():
        return shipped[text.lower()]
    if not (path.suffix or "/" in text or os.path.exists(path)):
        raise InputError(f"{text}: no such file or shipped suite; {suggestion(text, [*shipped])}")
    return path
