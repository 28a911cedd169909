"""The torchrun, Open MPI, MPICH or Slurm job that this process may be part of."""

import contextlib
import hashlib
import os
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from dlbench.engine.cluster.layout import Cluster
from dlbench.errors import InputError


@dataclass(frozen=True)
class LauncherJob:
    """Every task runs the same command. The first leads, and the others serve it as hosts."""

    task: int
    tasks: int
    on_one_host: bool
    meeting: Path  # Where the first leaves its address and secret for the others.

    def leader(self) -> str:
        """The first task's address, as that task sees it."""
        if self.on_one_host:
            return "127.0.0.1"
        named = os.environ.get("MASTER_ADDR") if "TORCHELASTIC_RUN_ID" in os.environ else None
        return named or socket.gethostname()


def task_name(number: int) -> str:
    return f"task {number}"


def _named_by(*variables: str) -> str | None:
    if variables[0] not in os.environ:
        return None
    return "/".join(os.environ.get(name, "") for name in variables)


def _mpiexec_address() -> str | None:
    """Names a job of MPICH by its mpiexec's address, which each host's proxy is told."""
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if "--control-port" in (words := parent.cmdline())[:-1]:
                return words[words.index("--control-port") + 1]
    return None


def _is_at_slurms_prompt() -> bool:
    """Detects `srun -n4 --pty bash`, where only task 0 has a terminal and the others ended."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID") != "0":
        return False
    # A step that is started from that prompt inherits the variable, so its command must tell.
    try:
        _, *arguments = psutil.Process(int(os.environ["SLURM_TASK_PID"])).cmdline()
    except (KeyError, ValueError, psutil.Error):
        return True
    return all(word.startswith("-") for word in arguments)


def _job(
    task: str, tasks: str, tasks_here: str, name: Callable[[], str | None]
) -> LauncherJob | None:
    """Makes a job from a launcher's variables, and from what tells its jobs apart."""
    number, count = os.environ.get(task, ""), os.environ.get(tasks, "")
    if (
        not (number.isdigit() and count.isdigit() and int(count) > 1)
        or (job_name := name()) is None
    ):
        return None
    meeting = Path(f".dlbench-job-{hashlib.sha256(os.fsencode(job_name)).hexdigest()[:12]}")
    return LauncherJob(int(number), int(count), os.environ.get(tasks_here) == count, meeting)


def current_job() -> LauncherJob | None:
    """Slurm comes last, since the other launchers may run inside one of its steps."""
    torchrun = partial(_named_by, "TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT")
    open_mpi = partial(_named_by, "PMIX_NAMESPACE")
    job = (
        _job("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", torchrun)
        or _job(
            "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", open_mpi
        )
        or _job("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", _mpiexec_address)
    )
    if job:
        return job
    in_step = os.environ.get("SLURM_STEP_NUM_TASKS")
    if "PMI_RANK" in os.environ and os.environ.get("PMI_SIZE", "1") not in ("1", in_step):
        raise InputError(
            "PMI_RANK is set, but by a launcher whose other tasks dlbench cannot find; use "
            "torchrun, srun, or Open MPI's or MPICH's mpiexec, or run it once with --hosts"
        )
    if _is_at_slurms_prompt():
        return None
    step = partial(_named_by, "SLURM_JOB_ID", "SLURM_STEP_ID")
    return _job("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", step)


def allocation() -> Cluster:
    """What a job gives this process, or else this machine alone."""
    if job := current_job():
        return Cluster("job", tuple((task_name(number), 1) for number in range(job.tasks)))
    if os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
        return Cluster()
    try:
        command = ["scontrol", "show", "hostnames"]
        nodes = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(f"the nodes of this Slurm job cannot be listed: {error}") from None
    return Cluster("srun", tuple((name, None) for name in nodes.stdout.split()))
