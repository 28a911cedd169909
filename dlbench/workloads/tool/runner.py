"""Runs a tool script, and reads the line in which it reports."""

import collections
import contextlib
import functools
import itertools
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from dlbench.engine.contestants import Contestant
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup
from dlbench.engine.workers.guard import Guard
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import one_line
from dlbench.results import logs, tool_line
from dlbench.results.records import GpuUse, Group, Measured, Reported
from dlbench.worker.process import tie_to_parent
from dlbench.workloads.tool.gpu_watch import GpuWatch
from dlbench.workloads.tool.workload import ToolWorkload

DEFAULT_TIMEOUT_S = 24 * 3600.0
_POLL_S = 0.05
_LONGEST_LINE_BYTES = 1 << 20


def run_tool(planned: PlannedGroup, pool: WorkerPool, observer: Observer) -> Group:
    pool.stop_all()  # It may want all of the memory, on the host and on a GPU.
    [row], began = planned.rows, time.monotonic()
    workload, timeout_s = row.workload, planned.limits.timeout_s or DEFAULT_TIMEOUT_S
    measured = functools.partial(
        Measured, entry=row.entry, kind=workload.kind.name, work=workload.work()
    )
    try:
        workload.workers(row.contestant, 0)
        assert isinstance(workload, ToolWorkload)
        log = logs.new_log(row.entry)
        reported, gpu = _run(workload, row.contestant, log, timeout_s, observer.note)
        result = measured(status="ok", reported=reported, gpu=gpu)
    except Failure as failure:
        result = measured(status=failure.status, reason=failure.reason)
    return planned.record([result], time.monotonic() - began)


def _run(
    workload: ToolWorkload,
    tool: Contestant,
    log: Path,
    timeout_s: float,
    note: Callable[[str], None],
) -> tuple[Reported, GpuUse | None]:
    script, watch = Path(tool.where or ""), GpuWatch(workload.gpus)
    command = [tool.python, script.name, *workload.arguments(log.name)]
    with contextlib.suppress(OSError):
        log.parent.mkdir(exist_ok=True)  # Scripts move their own logs there.
    # Files, since a child that outlives the script would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            status = _wait(command, script.parent, (out, err), timeout_s, watch.read)
            return _read_report(status, out, err, workload.net_type), watch.use()
        except Failure as failure:
            raise Failure(failure.status, f"{script} {failure.reason}; see {log}") from None
        finally:
            heading = os.fsencode(f"$ {shlex.join(command)}\n")
            if warning := logs.append_log(
                log, itertools.chain([heading], *map(_lines, (err, out)))
            ):
                note(warning)


def _wait(
    command: list[str],
    folder: Path,
    outputs: tuple[IO[bytes], IO[bytes]],
    timeout_s: float,
    meanwhile: Callable[[], None],
) -> int:
    # The original's scripts start `python` themselves, and mean their own.
    path = os.pathsep.join([os.path.dirname(command[0]), os.environ.get("PATH", os.defpath)])
    guard = Guard()
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **guard.variables, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=outputs[0],
            stderr=outputs[1],
            start_new_session=True,
            preexec_fn=tie_to_parent,
        )
    except OSError as error:
        raise Failure("crash", f"cannot be run with {command[0]}: {error.strerror}") from None
    deadline = awake_s() + timeout_s
    try:
        guard.watch(process.pid)
        # Not reaped yet, so that the id of its group cannot pass to another.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
            if awake_s() > deadline:
                raise Failure("timeout", f"passed its deadline of {timeout_s:g} s (--timeout)")
            meanwhile()
            time.sleep(_POLL_S)
    finally:
        guard.kill(process.pid)
        process.wait()
        guard.close()
    return process.returncode


def _lines(file: IO[bytes]) -> "itertools.takewhile[bytes]":
    file.seek(0)
    return itertools.takewhile(bool, map(file.readline, itertools.repeat(_LONGEST_LINE_BYTES)))


def _read_report(status: int, out: IO[bytes], err: IO[bytes], net_type: str) -> Reported:
    if status:
        said = collections.deque(filter(bytes.strip, itertools.chain(_lines(out), _lines(err))), 1)
        last = one_line(b"".join(said).decode(errors="replace"))
        how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
        advice = (
            "; for Python 2, name its interpreter with --tool-python"
            if "SyntaxError" in last
            else ""
        )
        raise Failure("crash", f"{how}{f' ({last})' if last else ''}{advice}")
    texts = (line.decode(errors="replace").strip() for line in _lines(out))
    found = list(itertools.islice(dict.fromkeys(filter(tool_line.resembles, texts)), 2))
    if len(found) != 1:
        count = "more than one" if found else "no"
        raise Failure("crash", f"printed {count} line of the form `{tool_line.FORM}`")
    try:
        return tool_line.parse_line(found[0], net_type)
    except ValueError as error:
        raise Failure("wrong-result", one_line(f"printed a line in which {error}")) from None
