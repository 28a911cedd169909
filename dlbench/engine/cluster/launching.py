"""Gets an agent onto each host, through mpirun, srun or the job that dlbench runs in."""

import contextlib
import json
import os
import re
import resource
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import msgspec
import psutil

from dlbench._version import __version__
from dlbench.engine.cluster import agent, connection
from dlbench.engine.cluster.hosts import Host, RemoteHost
from dlbench.engine.cluster.jobs import LauncherJob, task_name
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import Launcher, Layout
from dlbench.engine.workers.process import one_line
from dlbench.worker.process import tie_to_parent

_LAUNCH_TIMEOUT_S = 60.0
# srun takes these as options. An agent is one task that starts all of its host's ranks, so it needs
# the job's GPUs and processors there, and not one task's share.
_ONE_TASKS_SHARE = re.compile(
    r"(SLURM|SRUN)_((CPUS|GPUS|TRES)_PER_TASK|(GPU|TRES)_BIND|NTASKS_PER_(GPU|TRES))"
)


def _command(launcher: Launcher, name: str) -> list[str]:
    if launcher == "srun":
        return ["srun", "-N1", "-n1", f"--nodelist={name}", "--overlap", "--cpu-bind=none"]
    words = ["mpirun", "-np", "1", "--host", name, "--bind-to", "none"]
    words += ["--mca", "orte_keep_fqdn_hostnames", "1"]
    return [
        *words,
        "-x",
        agent.SECRET_VARIABLE,
        *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
    ]


def _our_address_towards(name: str) -> tuple[str, bool]:
    """Gives our address on the way to `name`, and whether that is us. It sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((name.rpartition("@")[2], 9))
        ours, theirs = probe.getsockname()[0], probe.getpeername()[0]
        return ours, ours == theirs or theirs.startswith("127.")


class _Launch:
    """One launcher for each host, so that a host that fails is known, and costs no other."""

    def __init__(self, launcher: Launcher, name: str, address: str, secret: str) -> None:
        self.name, self.listener = name, socket.create_server((address, 0))
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        module = [sys.executable, "-m", agent.__name__, *map(str, self.listener.getsockname())]
        inherited = {k: v for k, v in os.environ.items() if not _ONE_TASKS_SHARE.fullmatch(k)}
        self.process = subprocess.Popen(
            [*_command(launcher, name), *module],
            env={**inherited, agent.SECRET_VARIABLE: secret},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,  # So that ssh fails instead of asking for a password.
            preexec_fn=tie_to_parent,
        )

    def first_words(self) -> str:
        text = os.pread(self._output.fileno(), 4096, 0).decode(errors="replace")
        lines = [line for line in text.partition("-----")[0].splitlines() if line.strip()]
        return one_line(lines[-1] if lines else text.strip("-\n").partition("\n\n")[0], 200)

    def close(self, patience_s: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_s)
        if self.process.returncode is None:
            # mpirun's ssh is in a group of its own.
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.listener.close()
        self._output.close()


class Hosts:
    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus, self._secret = list(cpus), secrets.token_hex()
        self._hosts: dict[str, Host] = {}
        self._unreachable: dict[str, str] = {}  # Not tried again, so that each costs one wait.
        self._launches: list[_Launch] = []

    def reach(self, layout: Layout, timeout_s: float | None) -> list[Host]:
        """One for each rank. Raises Failure."""
        names = [
            name
            for name in dict.fromkeys(layout.hosts)
            if name not in self._unreachable and (name not in self._hosts or self._hosts[name].lost)
        ]
        deadline = awake_s() + min(timeout_s or _LAUNCH_TIMEOUT_S, _LAUNCH_TIMEOUT_S)
        pending = [started for name in names if (started := self._launch(layout.launcher, name))]
        while pending:  # All at once, since an agent that has arrived waits only briefly.
            arriving = select.poll()
            for launch in pending:
                arriving.register(launch.listener, select.POLLIN)
            arriving.poll(100)
            pending = [launch for launch in pending if self._is_pending(launch, deadline)]
        for rank, name in enumerate(layout.hosts):
            if cause := self._unreachable.get(name):
                raise Failure(
                    "unavailable", f"rank {rank}'s host {name} cannot be reached: {cause}"
                )
        return [self._hosts[name] for name in layout.hosts]

    def _launch(self, launcher: Launcher, name: str) -> _Launch | None:
        try:
            if launcher == "job" and name != task_name(0):
                raise OSError("that task of the job has ended, or never arrived")
            address, is_ours = (
                ("", True) if launcher in ("local", "job") else _our_address_towards(name)
            )
            if is_ours:
                self._hosts[name] = Host(name, agent.own_facts(self._cpus))
                return None
            if not shutil.which(launcher):
                raise OSError(
                    f"{launcher} is not installed"
                    + ("; it is Open MPI's" if launcher == "mpirun" else "")
                )
            self._launches.append(_Launch(launcher, name, address, self._secret))
        except (OSError, UnicodeError) as error:
            self._unreachable[name] = getattr(error, "strerror", None) or str(error)
            return None
        return self._launches[-1]

    def _is_pending(self, launch: _Launch, deadline: float) -> bool:
        if self._admit(launch.listener, launch.name):
            return False
        if not (ended := launch.process.poll() is not None) and awake_s() < deadline:
            return True
        silence = "its launcher failed" if ended else "it did not answer in time"
        self._unreachable[launch.name] = launch.first_words() or silence
        self._launches.remove(launch)
        launch.close(0)
        return False

    def _admit(self, listener: socket.socket, name: str | None) -> bool:
        if not (control := connection.accept(listener, self._secret, 0.005)):
            return False
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Each far rank takes two.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        try:
            task, told = control.receive()
        except OSError:
            control.close()
            return False
        name = name or task_name(task)
        if told["dlbench"] == __version__:
            facts = msgspec.convert(told, agent.Facts)
            self._hosts[name] = RemoteHost(name, facts, control, listener, self._secret)
        else:
            self._unreachable[name] = f"it has dlbench {told['dlbench']}, and this is {__version__}"
            control.close()
        return True

    def gather(self, job: LauncherJob) -> None:
        """Waits for a job's other tasks, in its first one."""
        self._listener = socket.create_server(
            ("127.0.0.1" if job.on_one_host else "", 0), backlog=512
        )
        arrived, deadline = 1, awake_s() + agent.MEETING_TIMEOUT_S
        try:
            job.meeting.unlink(missing_ok=True)
            with open(
                os.open(job.meeting, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w"
            ) as file:
                json.dump([job.leader(), self._listener.getsockname()[1], self._secret], file)
            while arrived < job.tasks and awake_s() < deadline:
                arrived += self._admit(self._listener, None)
        except OSError as error:
            cause = f"{job.meeting} cannot be written: {error.strerror}"
            self._unreachable.update({task_name(number): cause for number in range(1, job.tasks)})
        finally:
            with contextlib.suppress(OSError):
                job.meeting.unlink()

    def close(self) -> None:
        for host in self._hosts.values():
            if isinstance(host, RemoteHost):
                host.close()
        for launch in self._launches:
            launch.close(5)
