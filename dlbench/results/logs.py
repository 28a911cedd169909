"""One text log for each experiment, under logs/."""

import re
import socket
import time
from collections.abc import Iterable
from pathlib import Path

from dlbench.results.records import Entry

FOLDER = Path("logs")


def safe_name(text: str) -> str:
    """Harmless as a file's name, and in the shell commands of a tool script."""
    word = re.sub(r"[^\w.]+", "_", text).strip("_.").replace("..", "_")
    return word.encode(errors="ignore")[:40].decode(errors="ignore")


def new_log(entry: Entry) -> Path:
    """A path that no file has."""
    asked = entry.parameters
    parts = [entry.labels.get("flag", ""), entry.label, entry.benchmark, asked.get("device", "")]
    parts += [f"b{asked.get('batch_size', '')}", time.strftime("%Y%m%d_%H%M%S")]
    stem = "-".join(filter(None, (safe_name(str(part)) for part in [*parts, socket.gethostname()])))
    path, number = FOLDER / f"{stem}.log", 1
    while path.exists():
        path = FOLDER / f"{stem}-{(number := number + 1)}.log"
    return path


def append_log(path: Path, parts: Iterable[bytes]) -> str | None:
    """Appends, since a tool script may have left its own log there. Returns any warning."""
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.writelines(parts)
    except OSError as error:
        return f"warning: {path}: cannot be written: {error.strerror}"
    return None
