"""Starts, pauses and ends the workers of one host for a coordinator on another.

A launcher runs it as `python -m dlbench.engine.cluster.agent ADDRESS PORT`. It lives as long as
its connection does, and its workers no longer than it.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import time

import msgspec
import psutil

from dlbench import native
from dlbench._version import __version__
from dlbench.engine.cluster import connection
from dlbench.engine.cluster.jobs import LauncherJob
from dlbench.engine.failure import Failure
from dlbench.engine.workers.process import Children, spawning
from dlbench.errors import InputError
from dlbench.system import limits
from dlbench.system.machine import Machine, describe_machine

SECRET_VARIABLE = "DLBENCH_AGENT_SECRET"
MEETING_TIMEOUT_S = 120.0


class Facts(msgspec.Struct, frozen=True):
    dlbench: str
    name: str
    boot: str  # Hosts that share it share their processors and GPUs, as containers do.
    cpus: list[int]
    gpus: list[str]
    interfaces: dict[str, str]  # By address.
    native_directory: str
    machine: Machine


def own_facts(cpus: list[int]) -> Facts:
    interfaces = {
        address.address: name
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
    }
    name = socket.gethostname()
    boot = limits.read_text("/proc/sys/kernel/random/boot_id") or name
    try:
        gpus = list(native.bound().cuda_device_uuids())
    except RuntimeError:
        gpus = []
    folder = native.directory()
    return Facts(__version__, name, boot, cpus, gpus, interfaces, folder, describe_machine())


def _start(address: tuple[str, int], secret: str, python: str, variables: dict[str, str]) -> object:
    with (
        connection.dial(address, secret).bare() as channel,
        connection.dial(address, secret).bare() as output,
    ):
        try:
            return spawning(python, {**os.environ, **variables})(channel.fileno(), output.fileno())
        except Failure as failure:
            return failure.reason


def serve(control: connection.AgentConnection, secret: str, task: int | None = None) -> None:
    children, running, address = Children(), set[int](), control.socket.getpeername()[:2]
    try:
        control.send([task, msgspec.to_builtins(own_facts(limits.cpus_by_preference([])))])
        control.wait_at_most(0)
        while True:
            match control.receive():
                case ["start", python, variables]:
                    if isinstance(started := _start(address, secret, python, variables), int):
                        running.add(started)
                    control.send(started)
                case ["signal", pid, number] if pid in running:
                    children.send_signal(pid, signal.Signals(number))
                case ["exited", pid] if pid in running:
                    control.send(children.has_exited(pid))
                case ["end", pid] if pid in running:
                    running.remove(pid)
                    control.send(children.end(pid))
    except OSError:
        return
    finally:
        for pid in running:
            children.end(pid)


def follow(job: LauncherJob) -> None:
    """Serves the job's first task until that has finished."""
    deadline = time.monotonic() + MEETING_TIMEOUT_S
    while time.monotonic() < deadline:
        control = None
        with contextlib.suppress(OSError, ValueError):  # Not there yet, or an earlier job's.
            if job.meeting.stat().st_uid == os.getuid():
                host, port, secret = json.loads(job.meeting.read_text())
                control = connection.dial((host, port), secret)
        if control:
            return serve(control, secret, job.task)
        time.sleep(0.1)
    raise InputError(f"task {job.task} did not find task 0; they must share their working folder")


if __name__ == "__main__":
    given = os.environ.pop(SECRET_VARIABLE)
    try:
        serve(connection.dial((sys.argv[1], int(sys.argv[2])), given), given)
    except OSError as error:
        sys.exit(f"it cannot connect back to {sys.argv[1]}: {error}")
