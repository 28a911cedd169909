"""The oracle of a reference file, which is a worker of its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dlbench.checking.closeness import Judgement
from dlbench.checking.diagnosis import diagnose
from dlbench.checking.reference import ExpectedOutput, judge_output, some_names
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import Reply, Request
from dlbench.specs.judge import Problem, Region
from dlbench.specs.options import spell
from dlbench.worker.judge.oracle import Answers
from dlbench.worker.operations.oracle import AnswerDraw, DrawInputs, StudyProblem
from dlbench.workloads.judge import memory
from dlbench.workloads.judge.oracle import CallInputs, ExpectedOutputs, Oracle


class _FileOutputs(ExpectedOutputs):
    """Works out the slack of an output only once that has failed without it."""

    def __init__(self, answers: Answers, with_slack: Callable[[], Answers | None]) -> None:
        self.forms = [form for form, _ in answers]
        self._answers, self._with_slack = answers, functools.cache(with_slack)
        changed = [form.changed_slot for form in self.forms if form.changed_slot is not None]
        self.optional_slots = frozenset(changed if len(changed) < len(answers) else ())

    def judge(self, values: Sequence[np.ndarray | None]) -> Judgement:
        worst = 0.0
        for place, given in enumerate(values):
            if given is None:
                continue
            if (judgement := judge_output(given, right := self._answers[place][1])).fault:
                right = (self._with_slack() or self._answers)[place][1]
                judgement = judge_output(given, right)
            if judgement.fault:
                fault = f"{right.name} has {judgement.fault}"
                fault = diagnose(fault, given, right.values, right.dtype, right.spreading)
                return Judgement(judgement.error, fault)
            worst = max(worst, judgement.error or 0.0)
        return Judgement(worst, None)


class FileOracle(Oracle):
    def __init__(self, problem: Problem, pool: WorkerPool, key: WorkerKey) -> None:
        self._problem, self._pool, self.keys = problem, pool, [key]

    @property
    def alive(self) -> bool:
        return self._process.check_alive()

    def connect(self, timeout_s: float) -> list[int]:
        self._process = self._pool.worker(self.keys[0]).process
        self._pid, study = self._process.ask(StudyProblem(self._problem), timeout_s)
        self.study, self.slots = study, study.slots
        self.call_s, self.doubt = study.call_s, study.doubt
        slots = [slot for slot in self.slots if not slot.upstream]
        inputs = [f"{slot.name} ({spell(slot.shape) or 'scalar'} {slot.dtype})" for slot in slots]
        against = "float64" if study.has_float64 else "its own precision, since float64 fails"
        weights = f" and {study.weights:,} weights" if study.weights else ""
        self.about = (
            f"The reference has the inputs {', '.join(inputs) or 'none'}{weights}. "
            f"error is the relative L2 error against it in {against}."
        )
        self.cautions = cautions = []
        if study.rescales_inputs:
            cautions.append(
                "get_inputs() always gives the same values, so each was multiplied by a new random "
                "factor between 0.5 and 1."
            )
        if study.untested_weights:
            cautions.append(
                f"A candidate that ignores the weights {some_names(study.untested_weights)} would "
                "pass, since they are all ones or zeros; draw them at random in the reference."
            )
        return [self._process.pid]

    def _ask(self, request: Request[Any, Reply], timeout_s: float) -> Reply:
        try:
            return self._process.ask(request, timeout_s)
        except Failure as failure:
            if failure.status == "timeout":
                raise
            raise Failure("unavailable", f"the reference failed: {failure.reason}") from None

    def _read(self, region: Region) -> np.ndarray:
        return memory.read(self._pid, region)

    def draw(self, seeds: list[int], variations: list[str], timeout_s: float) -> list[CallInputs]:
        drawn = self._ask(DrawInputs(self._problem, seeds, variations), timeout_s)
        return [
            CallInputs(template, list(map(self._read, regions)), variations[place], place)
            for place, (template, regions) in enumerate(drawn)
        ]

    def _with_values(self, right: ExpectedOutput) -> ExpectedOutput:
        slack = right.slack and self._read(right.slack)
        return right._replace(values=self._read(right.values), slack=slack)

    def expect(self, inputs: CallInputs, timeout_s: float) -> ExpectedOutputs | None:
        def ask(with_slack: bool) -> Answers | None:
            request = AnswerDraw(self._problem, inputs.place, bool(inputs.variation), with_slack)
            answers = self._ask(request, timeout_s)
            return answers and [(form, self._with_values(right)) for form, right in answers]

        if (answers := ask(False)) is None:
            return None
        if inputs.variation and not all(np.isfinite(right.values).all() for _, right in answers):
            return None
        return _FileOutputs(answers, lambda: ask(True))
