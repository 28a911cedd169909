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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import dlbench.worker
from dlbench.engine.deadlines import LONGEST_WAIT_S, awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.workers.guard import Guard
from dlbench.results.records import Status
from dlbench.system.disk import full_disk_behind
from dlbench.system.limits import out_of_memory_kills
from dlbench.system.redaction import scrub
from dlbench.worker import protocol

_BOOTSTRAP = Path(dlbench.worker.__file__).with_name("bootstrap.py")
_TAIL_BYTES = 8192
_MEMORY_WORDS = re.compile(r"bad_alloc|MemoryError|out of memory|memory allocation.* failed", re.I)
_FORK_TIMEOUT_S = 60.0

Reply = TypeVar("Reply", covariant=True)
Target = TypeVar("Target", contravariant=True)


class Request(Protocol[Target, Reply]):
    """A message for a worker, or for one of its operations. See `worker/protocol.py`."""

    def answer(self, target: Target, /) -> Reply: ...


# Starts a process on a channel and an output, as a child and in a group of its own; gives its id.
# The group keeps Ctrl-C away from it, and takes its children with it.
Launch = Callable[[int, int], int]


def spawning(python: str, variables: dict[str, str], *arguments: str) -> Launch:
    def launch(channel: int, output: int) -> int:
        try:
            process = subprocess.Popen(
                [python, str(_BOOTSTRAP), str(channel), *arguments],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[channel],
                process_group=0,
            )
        except OSError as error:
            raise Failure("crash", f"{python} cannot be run: {error.strerror}") from None
        process.returncode = 0  # Keeps subprocess from reaping it, which is for `kill` to do.
        return process.pid

    return launch


class Children:
    """Starts child processes, and reaps one only in `end`, so that its id is no other's."""

    def send_signal(self, pid: int, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, number)

    def has_exited(self, pid: int) -> bool:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None

    def end(self, pid: int) -> int | None:
        """Ends a process, and gives its exit code, or None if its host was lost."""
        self.send_signal(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class GuardedChildren(Children):
    """Starts children that run users' code, which may start processes of its own."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def send_signal(self, pid: int, number: signal.Signals) -> None:
        if number == signal.SIGKILL:
            self._guard.kill(pid)
        else:
            super().send_signal(pid, number)

    def end(self, pid: int) -> int | None:
        code = super().end(pid)
        with contextlib.suppress(ChildProcessError):  # With --start fork, its orphans are ours.
            while True:
                os.waitpid(-pid, 0)
        return code


class Ends(NamedTuple):
    """The coordinator's side of a worker that has been started."""

    pid: int
    channel: socket.socket
    output: int
    parent: Children


def _start_here(launch: Launch, guard: Guard | None) -> Ends:
    channel, theirs = socket.socketpair()
    output, their_output = os.pipe()
    try:
        pid = launch(theirs.fileno(), their_output)
        if guard:
            guard.watch(pid)
        return Ends(pid, channel, output, GuardedChildren(guard) if guard else Children())
    except BaseException:
        channel.close()
        os.close(output)
        raise
    finally:
        theirs.close()
        os.close(their_output)


class WorkerProcess:
    """Runs only between a request and its reply; otherwise it is stopped with SIGSTOP.

    That lets each framework's threads spin as they like in its own turn, and never in another's.
    """

    def __init__(self, launch: Launch | Ends, guard: Guard | None = None) -> None:
        self._incoming = bytearray()
        self._outgoing = memoryview(b"")
        self._tail = b""
        self._kills_before = out_of_memory_kills()
        self._exit_code: int | None = 0
        self.server: WorkerProcess | None = None  # Whose output must be drained with its own.
        self.alive = True
        self.died = False  # By itself.
        self.pauses = True
        ends = launch if isinstance(launch, Ends) else _start_here(launch, guard)
        self.pid, self._channel, output, self._parent = ends
        self._output = os.fdopen(output, "rb")
        self._channel.setblocking(False)
        os.set_blocking(output, False)

    def fork(self, channel: int, output: int) -> int:
        """A `Launch`, if this is a fork server."""
        try:
            socket.send_fds(self._channel, [b"f"], [channel, output])
        except OSError:
            raise Failure("crash", "its fork server had ended") from None
        self.send_signal(signal.SIGCONT)
        return int(self._reply(_FORK_TIMEOUT_S))

    def descriptors(self) -> list[int]:
        """Lists the descriptors on which `advance` has something to read."""
        outputs = [process._output for process in (self, self.server) if process]
        return [self._channel.fileno(), *(item.fileno() for item in outputs if not item.closed)]

    def ask(self, request: Request[Any, Reply], timeout_s: float, slot: int | None = None) -> Reply:
        self.send(request, slot)
        return cast(Reply, self._reply(timeout_s))

    def _reply(self, timeout_s: float) -> Any:
        deadline = awake_s() + timeout_s
        while (answered := self.advance()) is None:
            if awake_s() > deadline:
                self.kill()
                raise Failure("timeout", "the worker did not answer in time")
            wait_for([self], deadline)
        return answered.reply

    def send(self, request: object, slot: int | None = None) -> None:
        if not self.alive:
            raise Failure("crash", "the worker had already ended")
        self._outgoing = memoryview(protocol.encode(protocol.Asked(request, slot)))
        self.send_signal(signal.SIGCONT)

    @property
    def sending(self) -> bool:
        return bool(self._outgoing)

    def advance(self) -> protocol.Answered | None:
        """Moves what can be moved without blocking. Returns the reply once it is whole."""
        for process in filter(None, (self, self.server)):
            process._drain_output()
        try:
            while self._outgoing:
                self._outgoing = self._outgoing[self._channel.send(self._outgoing) :]
            while (body := self._take_frame()) is None:
                if not (chunk := self._channel.recv(1 << 18)):
                    raise self._death()
                self._incoming += chunk
        except BlockingIOError:
            return None
        except OSError:
            raise self._death() from None
        if self.pauses:
            self.send_signal(signal.SIGSTOP)
        reply: protocol.Answered | protocol.Failed = protocol.decode(body)
        if isinstance(reply, protocol.Failed):
            if reply.status != "unsupported":
                self.kill()  # After an error, a framework's state cannot be trusted.
            raise _failure(cast(Status, reply.status), one_line(reply.reason))
        return reply

    @contextlib.contextmanager
    def serving(self, client: "WorkerProcess") -> Iterator[None]:
        """Lets a server's own threads work, with no request, while its client is asked."""
        client.server = self
        if self.alive:
            self.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            client.server = None
            if self.alive:
                self.send_signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def left_running(self) -> Iterator[None]:
        """Lets it run between its requests too."""
        self.pauses = False
        try:
            yield
        finally:
            self.pauses = True
            if self.alive:
                self.send_signal(signal.SIGSTOP)

    def run_to_its_end(self) -> Failure:
        self.send_signal(signal.SIGCONT)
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
        return self._parent.has_exited(self.pid)

    def kill(self) -> None:
        if self.alive:
            self.send_signal(signal.SIGKILL)
            self.alive = False
            self._exit_code = self._parent.end(self.pid)
            self._channel.close()
            self._drain_output()
            self._output.close()

    def send_signal(self, number: signal.Signals) -> None:
        self._parent.send_signal(self.pid, number)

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
        try:
            chunk = os.read(self._output.fileno(), 1 << 16)
        except BlockingIOError:
            return
        except OSError:  # Its host is lost.
            chunk = b""
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        if not chunk:
            self._output.close()

    def forget_output(self) -> None:
        self._drain_output()
        self._tail = b""

    def last_output(self) -> str:
        self._drain_output()
        return self._tail.decode(errors="replace").strip()

    def _death(self) -> Failure:
        # The pipe closes a moment before the exit status is set.
        for _ in range(200):
            if self._has_exited():
                break
            time.sleep(0.01)
        tail, self.died = self.last_output(), True
        self.kill()
        if (code := self._exit_code) is None:
            return Failure("crash", "its host was lost")
        if code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before:
            return Failure("out-of-memory", "the kernel killed the worker to free memory")
        if code >= 0:
            reason = f"the worker exited with status {code}"
        else:
            name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
            reason = f"the worker died of {name} ({signal.strsignal(-code)})"
        last = " | ".join(line.strip() for line in tail.splitlines()[-3:])
        if last:
            reason += f"; its last output: {one_line(scrub(last)[-240:])}"
        return _failure("out-of-memory" if _MEMORY_WORDS.search(last) else "crash", reason)


def _failure(status: Status, reason: str) -> Failure:
    full = None if status in ("wrong-result", "out-of-memory") else full_disk_behind(reason)
    return Failure("unavailable", full) if full else Failure(status, reason)


def wait_for(processes: list[WorkerProcess], deadline: float) -> None:
    """Sleeps until one of the processes can advance, the deadline passes, or a short while has."""
    poller = select.poll()
    for process in processes:
        channel, *output = process.descriptors()
        poller.register(channel, select.POLLIN | (select.POLLOUT if process.sending else 0))
        for descriptor in output:
            poller.register(descriptor, select.POLLIN)
    poller.poll(1000 * min(max(deadline - awake_s(), 0.0), LONGEST_WAIT_S))


def ask_to_end(processes: list[WorkerProcess], request: object, timeout_s: float) -> None:
    """Sends each a request that it ends upon, and waits until they have, or the time is up."""
    deadline = awake_s() + timeout_s
    for process in (process for process in processes if process.alive):
        process.pauses = False
        process.send(request)
    while (left := [process for process in processes if process.alive]) and awake_s() < deadline:
        wait_for(left, deadline)
        for process in left:
            with contextlib.suppress(Failure):
                process.advance()


def one_line(text: str, most: int = 300) -> str:
    line = " ".join("".join(char if char.isprintable() else " " for char in scrub(text)).split())
    return line if len(line) <= most else f"{line[: most // 2]} ... {line[-most // 2 :]}"
