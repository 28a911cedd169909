"""A reference file's answer for one call, and the judgement of a result by it."""

from typing import Any, Dict, List, Sequence

from dlbench.checking.arrays import kind_of, on_host, slices_of
from dlbench.checking.closeness import Judgement
from dlbench.checking.diagnosis import diagnose
from dlbench.checking.reference import ExpectedOutput, Reference, judge_output
from dlbench.checking.variations import least_limit_on
from dlbench.worker.judge.oracle import ExpectedOutputs, InputDraw
from dlbench.worker.judge.own_check import run_check
from dlbench.worker.judge.reference_runner import ReferenceRunner

_OWN_PRECISION, _FLOAT64, _WITH_SLACK = range(3)


class FileAnswers(ExpectedOutputs):
    """Works out a dearer answer only once an output has failed by a cheaper one."""

    def __init__(
        self,
        runner: ReferenceRunner,
        reference: Reference,
        draw: InputDraw,
        checked_by_file: int,
        with_error: bool,
    ) -> None:
        self._runner, self._reference, self._draw = runner, reference, draw
        self._by_file = checked_by_file  # The first outputs, which its own `check` decides on.
        self._work_out(_FLOAT64 if with_error else _OWN_PRECISION)
        self.forms = runner.forms
        changed = [form.changed_slot for form in self.forms if form.changed_slot is not None]
        self._state = {slot for slot in changed if runner.source.slots[slot].is_state}
        self.optional_slots = frozenset(changed) & {form.same_slot for form in self.forms}

    def _work_out(self, level: int) -> None:
        self._level, least = level, least_limit_on(self._draw.variation, True)
        self.expected: List[ExpectedOutput] = []  # Two sets of answers may not fit.
        inputs, reference = self._runner.use(self._draw), self._reference
        if level == _OWN_PRECISION:
            found, least = reference.expect_quickly(inputs), least / 2
        else:
            [found] = reference.expect([inputs], level == _WITH_SLACK)
        self.expected = [
            right._replace(limit=max(right.limit, least if kind_of(right.values) in "fc" else 0.0))
            for right in found
        ]

    def random_outputs(self) -> Dict[int, Any]:
        return {
            place: right.values
            for place, (form, right) in enumerate(zip(self.forms, self.expected))
            if right.is_random and form.changed_slot is None and place >= self._by_file
        }

    def judge(self, values: Sequence[Any]) -> Judgement:
        results = [given for given in values[: self._by_file] if given is not None]
        fault = run_check(self._runner, self._draw, results) if results else None
        if fault:
            return Judgement(None, f"values: the reference's check() {fault}")
        worst = 0.0
        for place, given in enumerate(values):
            if given is None or place < self._by_file:
                continue
            judgement = judge_output(given, self.expected[place])
            while judgement.fault and self._level < _WITH_SLACK:
                self._work_out(self._level + 1)
                judgement = judge_output(given, self.expected[place])
            if judgement.fault:
                return Judgement(judgement.error, self._named(judgement.fault, place, given))
            if self._level != _OWN_PRECISION:
                worst = max(worst, judgement.error or 0.0)
        return Judgement(worst, None)

    def _named(self, fault: str, place: int, given: Any) -> str:
        """Names the check that failed. The first part of a large output is enough for that."""
        right = self.expected[place]
        fault = f"{right.name} has {fault}"
        if self.forms[place].changed_slot in self._state:
            return f"state: after a call, {fault}"
        if given.shape != right.values.shape:
            return f"values: {fault}"
        part, inputs = slices_of(given)[0], self._runner.use(self._draw)
        alike = [on_host(values[part]) for values, _ in inputs if values.shape == given.shape]
        ours, theirs = on_host(given[part]), on_host(right.values[part])
        return diagnose(fault, ours, theirs, right.dtype, right.spreading, alike)
