"""Ends all that users' code has started, even if dlbench itself is killed.

The kernel can end a child with its parent, but not the child's own children. So this file also
runs as a process of its own, which acts when its pipe from dlbench closes. It knows a descendant
by its process group or, if it has left that, by a variable in its environment. Then it removes
any temporary folders.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time

import psutil

_REMOVALS = 10


class Guard:
    def __init__(self) -> None:
        self._variable = f"DLBENCH_RUN_{secrets.token_hex(8)}"
        self.variables = {self._variable: "1"}  # For the environment of what it is to guard.
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        self._start()
        self._tell(group)

    def remove_at_the_end(self, folder: str) -> None:
        self._start()
        self._tell(folder)

    def _start(self) -> None:
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", __file__, self._variable],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def kill(self, group: int) -> None:
        """Kills a watched group and its leader's descendants. The leader must not be reaped yet."""
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(group).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
        _kill_group(group)
        self._tell(-group)

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None

    def _tell(self, item: int | str) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(json.dumps(item).encode() + b"\n")


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _guard(variable: str) -> None:
    groups: set[int] = set()
    folders: list[str] = []
    for item in map(json.loads, sys.stdin):
        if isinstance(item, str):
            folders.append(item)
        elif item > 0:
            groups.add(item)
        else:
            groups.discard(-item)
    for group in groups:
        _kill_group(group)
    killed: set[psutil.Process] = set()
    # Again until none is new, since one may start another before it is killed.
    while found := {
        process
        for process in psutil.process_iter(["environ"])
        if variable in (process.info["environ"] or ()) and process not in killed
    }:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= found
    for folder in folders:
        _remove(folder)


def _remove(folder: str) -> None:
    """A dying worker may still add a file, and a build may have left folders read-only."""
    for _ in range(_REMOVALS):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        time.sleep(0.1)


if __name__ == "__main__":
    _guard(sys.argv[1])
