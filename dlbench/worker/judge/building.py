"""What a candidate needs to build its extension, and what to say if that fails."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Iterator, Optional

from dlbench.errors import Crash

_COMPILER_ERROR = re.compile(
    r"[\w.+-]+(:\d+(:\d+)?|\(\d+\)): (fatal )?error\b.*|undefined (symbol:|reference to).*"
)


def compiler_error(output: str) -> Optional[str]:
    found = _COMPILER_ERROR.search(re.sub(r"\x1b\[[0-9;]*[mK]", "", output))
    return f"its build failed: {found.group(0)}" if found else None


def prepare_builds(folder: str, interprets_triton: bool) -> None:
    """Gives a candidate its own `folder`, since two may give their extensions one name."""
    os.environ["TORCH_EXTENSIONS_DIR"] = folder
    # For ninja, where the environment has not been activated.
    os.environ["PATH"] = os.pathsep.join(
        [os.environ.get("PATH", ""), os.path.dirname(sys.executable)]
    )
    if interprets_triton:
        os.environ["TRITON_INTERPRET"] = "1"


def remove_stale_locks(folder: str) -> None:
    """PyTorch would wait for ever on the lock of a build that was killed."""
    for lock in Path(folder).glob("*/lock"):
        lock.unlink()


@contextlib.contextmanager
def showing_compiler_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        printed = [getattr(error, name, None) or "" for name in ("stderr", "output")]
        texts = [
            text.decode(errors="replace") if isinstance(text, bytes) else text for text in printed
        ]
        reason = compiler_error("\n".join(map(str, [error, *texts])))
        if reason:
            raise Crash(reason) from None
        raise
