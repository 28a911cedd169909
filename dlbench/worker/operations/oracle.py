"""The requests to a reference file's oracle. Each names its problem, so a new worker can answer."""

import contextlib
import functools
import os
from typing import Iterator, List, NamedTuple, Optional, Tuple

from dlbench.errors import Crash
from dlbench.specs.judge import Problem, Region, Template
from dlbench.worker.judge.oracle import Answers, ProblemStudy, ReferenceRunner
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code

_runner = functools.lru_cache(maxsize=1)(ReferenceRunner)


@contextlib.contextmanager
def _running(worker: Worker, problem: Problem) -> Iterator[ReferenceRunner]:
    with running_users_code(problem.file.path, worker.context.backend):
        yield _runner(worker.context.backend, problem)


class StudyProblem(NamedTuple):
    problem: Problem

    def answer(self, worker: Worker) -> Tuple[int, ProblemStudy]:
        """Gives the study, and the process's id, which is not its launcher's behind a wrapper."""
        with _running(worker, self.problem) as runner:
            return os.getpid(), runner.study


class DrawInputs(NamedTuple):
    problem: Problem
    seeds: List[int]
    variations: List[str]  # Empty text for the usual inputs.

    def answer(self, worker: Worker) -> List[Tuple[Template, List[Region]]]:
        with _running(worker, self.problem) as runner:
            return runner.draw(self.seeds, self.variations)


class AnswerDraw(NamedTuple):
    problem: Problem
    place: int  # Among the last that were drawn.
    may_refuse: bool
    with_slack: bool

    def answer(self, worker: Worker) -> Optional[Answers]:
        try:
            with _running(worker, self.problem) as runner:
                return runner.answer(self.place, self.with_slack)
        except Crash:
            if self.may_refuse:
                return None
            raise
