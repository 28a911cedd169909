"""A temporary folder that goes even if dlbench is killed."""

import tempfile
import weakref
from pathlib import Path

from dlbench.engine.workers.guard import Guard
from dlbench.errors import DiskFull, InputError
from dlbench.system.disk import full_disk_behind


class Scratch:
    """Makes its folder on first use. Its guard can watch the processes that write there."""

    def __init__(self) -> None:
        self.guard = Guard()
        self._path: Path | None = None
        weakref.finalize(self, self.guard.close)

    @property
    def path(self) -> Path:
        if self._path is None:
            self._path = _new_folder(None, "dlbench-")
            self.guard.remove_at_the_end(str(self._path))
        return self._path

    def new_folder(self, within: str | None = None) -> str:
        return str(_new_folder(within or self.path, ""))

    def close(self) -> None:
        self.guard.close()
        self._path = None


def _new_folder(parent: Path | str | None, prefix: str) -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    except OSError as error:
        if reason := full_disk_behind(error.strerror or ""):
            raise DiskFull(reason) from None
        raise InputError(f"no temporary folder can be made: {error}") from None
