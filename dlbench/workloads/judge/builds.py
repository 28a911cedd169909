"""Builds candidates' extensions ahead of their rows, several at once, and keeps them."""

import contextlib
import dataclasses
import functools
import os
from dataclasses import dataclass
from typing import cast

from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.process import WorkerProcess, wait_for
from dlbench.specs.judge import Problem
from dlbench.system.cache import WorkingFolders
from dlbench.system.limits import free_memory_bytes, most_threads
from dlbench.worker.operations.judge import BuildAhead
from dlbench.workloads.judge.files import CodeFile

_BUILD_TIMEOUT_S = 600.0
_COMPILER_BYTES = 3 << 30  # For a file that includes PyTorch's headers.


@dataclass(frozen=True)
class BuildJob:
    file: CodeFile
    problem: Problem | None
    worker: WorkerKey


@dataclass(frozen=True)
class Extension:
    folder: str
    build_s: float = 0.0
    failure: Failure | None = None  # Only one that would take long to meet again.


class Builds:
    """Serves all cases of a run. It builds only as a case is prepared, when nothing is timed."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[str, Problem | None], BuildJob] = {}
        self._done: dict[tuple[str, Problem | None], Extension] = {}
        self._kept = WorkingFolders()

    def plan(self, job: BuildJob) -> None:
        if job.file.builds:
            self._jobs.setdefault((job.file.digest, job.problem), job)

    def extension(
        self, file: CodeFile, problem: Problem | None, scratch: str, preparation: Preparation
    ) -> Extension:
        """Builds a candidate, beside as many of those that come next as there are idle cores."""
        if (name := (file.digest, problem)) not in self._jobs:
            return Extension(os.path.join(scratch, file.digest))
        if name not in self._done:
            names = list(self._jobs)
            waiting = [later for later in names[names.index(name) :] if later not in self._done]
            at_once = max(1, min(most_threads(), free_memory_bytes() // _COMPILER_BYTES))
            first_of_each: dict[str, BuildJob] = {}  # A file's cases share its folder.
            for later in waiting:
                first_of_each.setdefault(later[0], self._jobs[later])
            with preparation.observer.preparing("the candidates' extensions"):
                self._build(list(first_of_each.values())[:at_once], scratch, preparation)
        return self._done[name]

    def _build(self, jobs: list[BuildJob], scratch: str, preparation: Preparation) -> None:
        parents = {
            (key.contestant.framework, key.setup): key.parent
            for key in reversed(preparation.row_workers)
        }
        keys = [
            dataclasses.replace(
                job.worker,
                owner=f"building {job.file.digest}",
                parent=parents.get((job.worker.contestant.framework, job.worker.setup)),
            )
            for job in jobs
        ]
        preparation.pool.ensure_started(keys, preparation.pool.keys, 0)
        running, began = dict[WorkerProcess, BuildJob](), awake_s()
        for job, key in zip(jobs, keys, strict=True):
            kept = self._kept.folder(("extension", job.file.source.text, key.contestant.python))
            folder = kept or os.path.join(scratch, job.file.digest)
            self._done[job.file.digest, job.problem] = Extension(folder)
            with contextlib.suppress(Failure):  # Its row will meet that too.
                process = cast(WorkerProcess, preparation.pool.worker(key).process)
                process.send(BuildAhead(job.problem, job.file.source, folder))
                running[process] = job
        limit_s = preparation.timeout_s if preparation.has_deadline else _BUILD_TIMEOUT_S
        while running:
            wait_for(list(running), began + limit_s)
            for process, job in list(running.items()):
                name = job.file.digest, job.problem
                ended = functools.partial(Extension, self._done[name].folder, awake_s() - began)
                try:
                    if process.advance():
                        self._done[name] = ended()
                    elif awake_s() > began + limit_s:
                        raise Failure("timeout", f"its build took more than {limit_s:g} s")
                    else:
                        continue
                except Failure as failure:
                    is_slow = failure.reason.startswith("its build")
                    self._done[name] = ended(failure if is_slow else None)
                process.kill()
                del running[process]
