"""One worker process, as the coordinator sees it."""

import contextlib
import math
import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import dlbench.worker
from dlbench.engine.team import Failure
from dlbench.results.records import Status
from dlbench.system.limits import out_of_memory_kills
from dlbench.worker import protocol
from dlbench.worker.protocol import Tensors

_BOOTSTRAP = Path(dlbench.worker.__file__).with_name("bootstrap.py")
_TAIL_BYTES = 8192
_MEMORY_WORDS = re.compile(r"bad_alloc|MemoryError|out of memory|memory allocation.* failed", re.I)


class WorkerProcess:
    """Runs only between a request and its reply; otherwise it is stopped with SIGSTOP.

    That lets each framework's threads spin as they like in its own turn, and never in another's.
    """

    def __init__(self, python: str, variables: dict[str, str]) -> None:
        self._channel, theirs = socket.socketpair()
        self._incoming = bytearray()
        self._outgoing = memoryview(b"")
        self._tail = b""
        self._kills_before = out_of_memory_kills()
        self.alive = True
        with theirs:
            try:
                # Its own process group keeps Ctrl-C away from it and takes its children with it.
                self._process = subprocess.Popen(
                    [python, str(_BOOTSTRAP), str(theirs.fileno())],
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
            except OSError as error:
                self._channel.close()
                raise Failure("crash", f"{python} cannot be run: {error.strerror}") from None
        assert self._process.stdout is not None
        self._output = self._process.stdout
        self._channel.setblocking(False)
        os.set_blocking(self._output.fileno(), False)

    @property
    def pid(self) -> int:
        return self._process.pid

    def descriptors(self) -> list[int]:
        """Those on which `advance` has something to read."""
        return [self._channel.fileno()] + ([] if self._output.closed else [self._output.fileno()])

    def ask(
        self, request: tuple[Any, ...], timeout_s: float, tensors: Tensors | None = None
    ) -> tuple[Any, Tensors]:
        deadline = time.monotonic() + timeout_s
        self.send(request, tensors)
        while (reply := self.advance()) is None:
            if time.monotonic() > deadline:
                self.kill()
                raise Failure("timeout", "the worker did not answer in time")
            wait_for([self], deadline)
        return reply

    def send(self, request: tuple[Any, ...], tensors: Tensors | None = None) -> None:
        if not self.alive:
            raise Failure("crash", "the worker had already ended")
        self._outgoing = memoryview(protocol.encode(request, tensors))
        self._signal(signal.SIGCONT)

    @property
    def sending(self) -> bool:
        return bool(self._outgoing)

    def advance(self) -> tuple[Any, Tensors] | None:
        """Moves what can be moved without blocking. Returns the reply once it is whole."""
        self._drain_output()
        try:
            while self._outgoing:
                self._outgoing = self._outgoing[self._channel.send(self._outgoing) :]
            while (body := self._take_frame()) is None:
                if not (chunk := self._channel.recv(1 << 18)):
                    raise self._death()
                self._incoming += chunk
        except BlockingIOError:
            return None
        except ConnectionError:
            raise self._death() from None
        self._signal(signal.SIGSTOP)
        reply, tensors = protocol.decode(body)
        if isinstance(reply, protocol.Failed):
            if reply.status != "unsupported":
                self.kill()  # After an error, a framework's state cannot be trusted.
            raise Failure(cast(Status, reply.status), one_line(reply.reason))
        return reply, tensors

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Lets a server's own threads work, with no request."""
        if self.alive:
            self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            if self.alive:
                self._drain_output()
                self._signal(signal.SIGSTOP)

    def run_to_its_end(self) -> Failure:
        self._signal(signal.SIGCONT)
        try:
            while True:
                self.advance()
                wait_for([self], math.inf)
        except Failure as failure:
            return failure

    def death(self) -> Failure | None:
        """Why it ended, if it just has."""
        if not self.alive:
            return None
        ending = select.poll()
        ending.register(self._channel, select.POLLIN)
        return self._death() if ending.poll(100) else None

    def check_alive(self) -> bool:
        if self.alive and self._has_exited():
            self.kill()
        return self.alive

    def _has_exited(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None

    def kill(self) -> None:
        if self.alive:
            self._signal(signal.SIGKILL)
            self.alive = False
            self._process.wait()
            self._channel.close()
            self._output.close()

    def _signal(self, number: signal.Signals) -> None:
        # The process is reaped only in `kill`, so until then its id cannot belong to another.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _take_frame(self) -> bytes | None:
        start = protocol.LENGTH.size
        if len(self._incoming) < start:
            return None
        end = start + protocol.LENGTH.unpack_from(self._incoming)[0]
        if len(self._incoming) < end:
            return None
        body, self._incoming = bytes(self._incoming[start:end]), self._incoming[end:]
        return body

    def _drain_output(self) -> None:
        if self._output.closed:
            return
        with contextlib.suppress(BlockingIOError):
            if chunk := os.read(self._output.fileno(), 1 << 16):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
            else:
                self._output.close()

    def _death(self) -> Failure:
        # The pipe closes a moment before the exit status is set.
        for _ in range(200):
            if self._has_exited():
                break
            time.sleep(0.01)
        self._drain_output()
        self.kill()
        code, tail = self._process.returncode, self._tail.decode(errors="replace").strip()
        if code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before:
            return Failure("out-of-memory", "the kernel killed the worker to free memory")
        if code >= 0:
            reason = f"the worker exited with status {code}"
        else:
            name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
            reason = f"the worker died of {name} ({signal.strsignal(-code)})"
        last = " | ".join(line.strip() for line in tail.splitlines()[-3:])
        if last:
            reason += f"; its last output: {one_line(last[-240:])}"
        return Failure("out-of-memory" if _MEMORY_WORDS.search(last) else "crash", reason)


def wait_for(processes: list[WorkerProcess], deadline: float) -> None:
    """Sleeps until one of the processes can advance, or the deadline passes."""
    poller = select.poll()
    for process in processes:
        channel, *output = process.descriptors()
        poller.register(channel, select.POLLIN | (select.POLLOUT if process.sending else 0))
        for descriptor in output:
            poller.register(descriptor, select.POLLIN)
    poller.poll(1000 * min(max(deadline - time.monotonic(), 0.0), 60.0))


def one_line(text: str, most: int = 300) -> str:
    line = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return line if len(line) <= most else f"{line[: most // 2]} ... {line[-most // 2 :]}"
