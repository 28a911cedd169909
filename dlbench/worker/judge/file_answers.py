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


class FileAnswers(ExpectedOutputs):
    """Works out the slack of an output only once that has failed without it."""

    def __init__(
        self, runner: ReferenceRunner, reference: Reference, draw: InputDraw, checked_by_file: int
    ) -> None:
        self._runner, self._reference, self._draw = runner, reference, draw
        self._by_file = checked_by_file  # The first outputs, which its own `check` decides on.
        self._work_out(False)
        self.forms = runner.forms
        changed = [form.changed_slot for form in self.forms if form.changed_slot is not None]
        self._state = {slot for slot in changed if runner.source.slots[slot].is_state}
        self.optional_slots = frozenset(changed) & {form.same_slot for form in self.forms}

    def _work_out(self, with_slack: bool) -> None:
        self._has_slack, least = with_slack, least_limit_on(self._draw.variation, True)
        self.expected: List[ExpectedOutput] = []  # Two sets of answers may not fit.
        self.expected = [
            right._replace(limit=max(right.limit, least if kind_of(right.values) in "fc" else 0.0))
            for right in self._reference.expect([self._runner.use(self._draw)], with_slack)[0]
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
            if judgement.fault and not self._has_slack:
                self._work_out(True)
                judgement = judge_output(given, self.expected[place])
            if judgement.fault:
                return Judgement(judgement.error, self._named(judgement.fault, place, given))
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
