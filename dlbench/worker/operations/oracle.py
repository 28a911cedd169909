"""The requests to a reference file's oracle. Each names its problem, so a new worker can answer."""

import contextlib
import functools
import os
from typing import Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from dlbench.errors import Crash
from dlbench.specs.judge import Problem, Region, Template
from dlbench.worker.judge.oracle import Answers, ProblemOracle, ProblemStudy
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code

_oracle = functools.lru_cache(maxsize=1)(ProblemOracle)


@contextlib.contextmanager
def _running(worker: Worker, problem: Problem) -> Iterator[ProblemOracle]:
    with running_users_code(problem.file.path, worker.context.backend):
        yield _oracle(worker.context.backend, problem)


class StudyProblem(NamedTuple):
    problem: Problem

    def answer(self, worker: Worker) -> Tuple[int, ProblemStudy]:
        """Gives the study, and the process's id, which is not its launcher's behind a wrapper."""
        with _running(worker, self.problem) as oracle:
            return os.getpid(), oracle.study


class DrawInputs(NamedTuple):
    problem: Problem
    seeds: List[int]
    variations: List[str]  # Empty text for the usual inputs.

    def answer(self, worker: Worker) -> List[Tuple[Template, List[Region]]]:
        with _running(worker, self.problem) as oracle:
            return oracle.draw(self.seeds, self.variations)


class AnswerDraw(NamedTuple):
    problem: Problem
    place: int  # Among the last that were drawn.
    may_refuse: bool
    with_slack: bool

    def answer(self, worker: Worker) -> Optional[Answers]:
        try:
            with _running(worker, self.problem) as oracle:
                return oracle.answer(self.place, self.with_slack)
        except Crash:
            if self.may_refuse:
                return None
            raise


class CheckResult(NamedTuple):
    problem: Problem
    place: int
    values: List[np.ndarray]

    def answer(self, worker: Worker) -> Optional[str]:
        """Gives the fault that the file's own `check` finds."""
        with _running(worker, self.problem) as oracle:
            return oracle.check(self.place, self.values)
