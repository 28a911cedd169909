"""The oracle of a reference file, which is a worker of its own."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dlbench.checking.closeness import Judgement
from dlbench.checking.diagnosis import diagnose
from dlbench.checking.reference import ExpectedOutput, judge_output, some_names
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import Reply, Request
from dlbench.specs.judge import Problem, Region, decode
from dlbench.specs.options import spell
from dlbench.specs.variations import least_limit_on
from dlbench.worker.judge.oracle import Answers
from dlbench.worker.operations.oracle import AnswerDraw, CheckResult, DrawInputs, StudyProblem
from dlbench.workloads.judge import memory
from dlbench.workloads.judge.oracle import CallInputs, ExpectedOutputs, Oracle


class _FileOutputs(ExpectedOutputs):
    """Works out the slack of an output only once that has failed without it."""

    def __init__(
        self, oracle: "FileOracle", inputs: CallInputs, answers: Answers, timeout_s: float
    ) -> None:
        self._oracle, self._inputs, self._timeout_s = oracle, inputs, timeout_s
        self._answers, self.forms = answers, [form for form, _ in answers]
        self._with_slack = functools.cache(lambda: oracle.answers(inputs, True, timeout_s))
        changed = [form.changed_slot for form in self.forms if form.changed_slot is not None]
        self._state = {slot for slot in changed if oracle.slots[slot].is_state}
        self.optional_slots = frozenset(changed) & {form.same_slot for form in self.forms}

    def random_outputs(self) -> dict[int, np.ndarray]:
        return {
            place: right.values
            for place, (form, right) in enumerate(self._answers)
            if right.is_random and form.changed_slot is None
            if place >= self._oracle.study.checked_by_file
        }

    def judge(self, values: Sequence[np.ndarray | None]) -> Judgement:
        worst, by_file = 0.0, self._oracle.study.checked_by_file
        results = [given for given in values[:by_file] if given is not None]
        if results and (fault := self._oracle.check(self._inputs, results, self._timeout_s)):
            return Judgement(None, f"values: the reference's check() {fault}")
        for place, given in enumerate(values):
            if given is None or place < by_file:
                continue
            if (judgement := judge_output(given, right := self._answers[place][1])).fault:
                right = (self._with_slack() or self._answers)[place][1]
                judgement = judge_output(given, right)
            if judgement.fault:
                return Judgement(judgement.error, self._named(judgement.fault, place, given, right))
            worst = max(worst, judgement.error or 0.0)
        return Judgement(worst, None)

    def _named(self, fault: str, place: int, given: np.ndarray, right: ExpectedOutput) -> str:
        fault = f"{right.name} has {fault}"
        if self.forms[place].changed_slot in self._state:
            return f"state: after a call, {fault}"
        pairs = zip(self._inputs.arrays, self._oracle.slots, strict=True)
        inputs = [decode(array, slot.dtype) for array, slot in pairs]
        return diagnose(fault, given, right.values, right.dtype, right.spreading, inputs)


class FileOracle(Oracle):
    domain_advice = (
        "; dlbench made those inputs, and accepts(*inputs) in the reference can rule them out"
    )

    def __init__(self, problem: Problem, pool: WorkerPool, key: WorkerKey) -> None:
        self._problem, self._pool, self.keys = problem, pool, [key]

    @property
    def alive(self) -> bool:
        return self._process.check_alive()

    def connect(self, timeout_s: float) -> list[int]:
        self._process = self._pool.worker(self.keys[0]).process
        self._pid, study = self._process.ask(StudyProblem(self._problem), timeout_s)
        self.study, self.slots = study, study.slots
        self.output_bytes = study.output_bytes
        self.call_s, self.doubt, self.states = study.call_s, study.doubt, study.states
        self.variations, self.is_random = study.variations, study.is_random
        slots = [slot for slot in self.slots if not (slot.upstream or slot.is_state)]
        inputs = [f"{slot.name} ({spell(slot.shape) or 'scalar'} {slot.dtype})" for slot in slots]
        against = "float64" if study.has_float64 else "its own precision, since float64 fails"
        weights = f" and {study.weights:,} weights" if study.weights else ""
        state = some_names([slot.name for slot in self.slots if slot.is_state])
        self.about = (
            f"The reference has the inputs {', '.join(inputs) or 'none'}{weights}. "
            + (f"Its state, {state}, is set before each call and checked after. " if state else "")
            + (
                "Its own check() decides on each result."
                if study.checked_by_file
                else f"error is the relative L2 error against it in {against}."
            )
        )
        self.cautions = cautions = []
        if study.rescales_inputs:
            cautions.append(
                "get_inputs() always gives the same values, so each was multiplied by a new random "
                "factor between 0.5 and 1."
            )
        if study.redrawn:
            cautions.append(
                f"All rows got new values for {some_names(study.redrawn)}, since the file's own "
                "would let a mistake go unseen."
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

    def _with_values(self, right: ExpectedOutput, variation: str) -> ExpectedOutput:
        slack, values = right.slack and self._read(right.slack), self._read(right.values)
        least = least_limit_on(variation, True) if values.dtype.kind in "fc" else 0.0
        return right._replace(values=values, slack=slack, limit=max(right.limit, least))

    def answers(self, inputs: CallInputs, with_slack: bool, timeout_s: float) -> Answers | None:
        request = AnswerDraw(self._problem, inputs.place, bool(inputs.variation), with_slack)
        found = self._ask(request, timeout_s)
        return found and [
            (form, self._with_values(right, inputs.variation)) for form, right in found
        ]

    def check(self, inputs: CallInputs, values: list[np.ndarray], timeout_s: float) -> str | None:
        return self._ask(CheckResult(self._problem, inputs.place, values), timeout_s)

    def expect(self, inputs: CallInputs, timeout_s: float) -> ExpectedOutputs | None:
        if (answers := self.answers(inputs, False, timeout_s)) is None:
            return None
        if inputs.variation and not all(np.isfinite(right.values).all() for _, right in answers):
            return None
        return _FileOutputs(self, inputs, answers, timeout_s)
