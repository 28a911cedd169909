"""One replicate's calls: which get what inputs, which are checked, and what a failure means."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NoReturn

from dlbench.checking import distribution
from dlbench.checking.tolerances import precision_of
from dlbench.engine.failure import Failure
from dlbench.specs.judge import storage
from dlbench.specs.tensors import volume
from dlbench.specs.variations import HARD_ROWS, TELLING
from dlbench.worker.operations.judge import IN_ORDER
from dlbench.workloads.judge.calling import Caller, TimedCall
from dlbench.workloads.judge.checks import Capture, check_call
from dlbench.workloads.judge.oracle import CallInputs, ExpectedOutputs, Oracle

_SECRET = random.SystemRandom()
_BATCH_BYTES = 1 << 26  # Of the inputs that are drawn together.
_EARLY_CHECKS = 2  # The n-th call of a replicate is checked with a chance of at least this over n.
_CHECKING_SHARE = 0.2  # Of the time, where checks are so cheap that this gives more of them.
_RECORD = 0.75  # A call that takes less than this share of any checked one is checked too.
_LATER_VARIATIONS, _MOST_CAUSE, _DISTRIBUTION_PATIENCE_S = 2, 160, 15.0
_WATCH_S, _LONG_WATCH_S = 0.02, 0.4
# Of the outer clock over a typical sample: a share, the baseline's overhead, and a constant.
_CLOCK_SHARE, _CLOCK_OVERHEADS, _CLOCK_SLACK_NS = 1.1, 1.5, 50_000
_CLOCK_TRIES, _CLOCK_PATIENCE_S = 300, 5.0


@dataclass
class CallCounts:
    """Counts one row's calls and checks, over its replicates."""

    seeds: random.Random
    timed: int = 0
    checked: int = 0
    variations: set[str] = field(default_factory=set)
    build_s: float = 0.0
    overhead_ns: int | None = None  # What the outer clock usually adds to a call.
    is_concluded: bool = False  # One of its replicates has passed all of the checks.
    framework_share: float | None = None
    only_framework: bool = False


class CallChecker:
    def __init__(self, caller: Caller, oracle: Oracle, counts: CallCounts, is_route: bool) -> None:
        self._caller, self._oracle, self._counts, self._is_route = caller, oracle, counts, is_route
        # A row's first replicate gets every variation, and each later one a few.
        count = _LATER_VARIATIONS if counts.is_concluded else len(oracle.variations)
        self._variations = _SECRET.sample(list(oracle.variations), count)
        self.error, self.timeout_s = 0.0, 0.0
        self.apart_ns = 0  # Spent on checks, and on calls that are no samples.
        self._checks = 0
        self.forget_calls()
        size = sum(volume(slot.shape) * storage(slot.dtype).itemsize for slot in oracle.slots)
        self._batch = max(1, _BATCH_BYTES // max(1, size))

    def forget_calls(self) -> None:
        self.calls: list[TimedCall] = []  # The timed ones, without their captures.
        self._best_inner_ns = self._best_outer_ns = 1 << 62  # Of the calls that were checked.

    def _draw(self, variations: list[str]) -> list[CallInputs]:
        seeds = [self._counts.seeds.getrandbits(63) for _ in variations]
        return self._oracle.draw(seeds, variations, self.timeout_s)

    def _chooses(self, inner_ns: int, outer_ns: int) -> bool:
        if inner_ns < _RECORD * self._best_inner_ns or outer_ns < _RECORD * self._best_outer_ns:
            self._best_inner_ns = min(self._best_inner_ns, inner_ns)
            return True
        affordable = _CHECKING_SHARE * outer_ns * self._checks / max(1, self.apart_ns)
        return _SECRET.random() < max(_EARLY_CHECKS / (len(self.calls) + 1), affordable)

    def time(self, count: int, lead_in: bool) -> list[TimedCall]:
        """Times a turn's calls. Some turns also have one on varied inputs, at a random place."""
        variations = [""] * (count + lead_in)
        if self.calls and _SECRET.random() < (0.25 if self._variations else 0.05):
            varied = self._variations.pop() if self._variations else _SECRET.choice(list(HARD_ROWS))
            variations.insert(_SECRET.randint(1, len(variations)), varied)
        start = len(self.calls)
        for at in range(0, len(variations), self._batch):
            self._run(self._draw(variations[at : at + self._batch]), self._chooses)
        self._counts.timed += count
        return self.calls[start + lead_in :]

    def _run(self, draws: list[CallInputs], chooses: Callable[[int, int], bool]) -> None:
        """The checks come before and after, so that they disturb no call."""
        began_ns, made = time.monotonic_ns(), []
        varied = {
            draw.place: self._oracle.expect(draw, self.timeout_s)
            for draw in draws
            if draw.variation
        }
        self.apart_ns += time.monotonic_ns() - began_ns
        for inputs in draws:
            if not inputs.variation:
                call = self._caller.call(inputs, chooses, self.timeout_s)
                self.calls.append(replace(call, capture=None))
                made.append((inputs, call))
                if call.capture:
                    self._best_outer_ns = min(self._best_outer_ns, call.outer_ns)
            elif varied[inputs.place]:
                made.append((inputs, self._call_varied(inputs)))
        began_ns = time.monotonic_ns()
        for inputs, call in sorted(made, key=lambda pair: bool(pair[0].variation)):
            if call.capture:
                expected = varied.get(inputs.place) or self._oracle.expect(inputs, self.timeout_s)
                self._check(call.capture, inputs, expected)
        self.apart_ns += time.monotonic_ns() - began_ns

    def _call_varied(self, inputs: CallInputs) -> TimedCall:
        try:
            return self._caller.call(inputs, lambda *_: True, self.timeout_s)
        except Failure as failure:
            if failure.status not in ("crash", "unsupported"):
                raise
            cause = f"on inputs {inputs.variation}, it fails ({failure.reason[:_MOST_CAUSE]})"
            raise Failure("crash", f"other inputs: {cause}{self._oracle.domain_advice}") from None

    def _check(
        self, capture: Capture, inputs: CallInputs, expected: ExpectedOutputs | None
    ) -> None:
        if expected is None:
            return
        names = [slot.name for slot in self._oracle.slots]
        error, fault = check_call(capture, inputs, expected, names, self._is_route)
        if fault:
            self._reject(fault, inputs.variation, error)
        self._checks += 1
        if inputs.variation:
            self._counts.variations.add(inputs.variation)
        else:
            self._counts.checked += 1
            self.error = max(self.error, error or 0.0)

    def measure_operator_use(self) -> None:
        [inputs] = self._draw([""])
        found = self._caller.operator_use(inputs, self.timeout_s)
        self._counts.framework_share, self._counts.only_framework = found

    def _untimed(self) -> Capture:
        [inputs] = self._draw([""])
        capture = self._caller.call(inputs, lambda *_: True, self.timeout_s).capture
        assert capture is not None
        return capture

    def _reject(self, fault: str, variation: str, error: float | None) -> NoReturn:
        """More calls may tell why its values are wrong."""
        check, _, cause = fault.partition(": ")
        if variation:  # It is to blame only if usual inputs still pass.
            self._run(self._draw([""]), lambda *_: True)
        if check in ("values", "precision"):
            first, second = self._untimed(), self._untimed()
            if late := self._caller.work_left(second, _LONG_WATCH_S, self.timeout_s):
                raise Failure("wrong-result", late)
            if second.is_like(first) and not self._oracle.doubt:
                check = "values"
                cause = f"its output does not follow its inputs (cached, or constant): {cause}"
            elif variation and check == "values":
                check = "other inputs"
        if variation:
            cause = f"on inputs {variation}, {cause}{self._oracle.domain_advice}"
        elif self._checks and check == "values":
            cause = f"it was right at first, but then {cause}"
        finite = error is not None and error < 1e9
        raise Failure("wrong-result", f"{check}: {cause}", error if finite else None)

    def require_stream_order(self) -> None:
        """Usual calls wait for the whole GPU, and would not show what a user's program sees."""
        [inputs] = self._draw([""])
        with self._caller.calling(IN_ORDER):
            capture = self._caller.call(inputs, lambda *_: True, self.timeout_s).capture
        assert capture is not None
        names, expected = (
            [slot.name for slot in self._oracle.slots],
            self._oracle.expect(inputs, self.timeout_s),
        )
        if expected and check_call(capture, inputs, expected, names, self._is_route)[1]:
            self._run(self._draw([""]), lambda *_: True)  # It may be wrong in any order.
            raise Failure(
                "wrong-result",
                "streams: it is right only once the whole GPU is idle; a side stream must wait for "
                "the caller's stream, and that for the side stream",
            )

    def conclude(self) -> None:
        self._variations.insert(0, _SECRET.choice(list(HARD_ROWS)))
        while self._variations:
            self._run(self._draw([self._variations.pop()]), self._chooses)
        if late := self._caller.work_left(self._untimed(), _WATCH_S, self.timeout_s):
            raise Failure("wrong-result", late)

    def require_every_state(self) -> None:
        states = self._oracle.states
        for state in range(states if states > 1 else 0):
            seed = self._counts.seeds.getrandbits(48) * states + state
            self._run(self._oracle.draw([seed], [""], self.timeout_s), lambda *_: True)

    def require_telling_inputs(self) -> None:
        """Checks it on the variations that a weight may need in order to matter."""
        for variation in TELLING:
            if variation in self._oracle.variations:
                self._run(self._draw([variation]), self._chooses)

    def require_distribution(self) -> None:
        """Holds a random reference's outputs to their distribution, on one set of inputs."""
        if self._oracle.call_s * distribution.CALLS > _DISTRIBUTION_PATIENCE_S:
            return
        [inputs], ours, theirs, names = self._draw([""]), defaultdict(list), defaultdict(list), {}
        for _ in range(2 * distribution.CALLS):
            expected = self._oracle.expect(inputs, self.timeout_s)
            assert expected is not None
            for place, values in expected.random_outputs().items():
                theirs[place].append(distribution.sample_of(values))
                names[place] = expected.forms[place]
        if any(len({len(sample) for sample in samples}) > 1 for samples in theirs.values()):
            return
        for _ in range(distribution.CALLS):
            capture = self._caller.call(inputs, lambda *_: True, self.timeout_s).capture
            assert capture is not None
            self._check(capture, inputs, expected)
            for place in theirs:
                ours[place].append(distribution.sample_of(capture.outputs[place].values))
        for place, form in names.items():
            rounding = 4 * precision_of(form.dtype).unit
            if feature := distribution.judge_distribution(ours[place], theirs[place], rounding):
                calls = f"over {distribution.CALLS} calls on the same inputs"
                cause = f"{calls}, {form.name} differs from the reference's in its {feature}"
                raise Failure("wrong-result", f"distribution: {cause}")

    @property
    def overhead_ns(self) -> int:
        """What the outer clock usually adds. The least may be luck, and the median a busy spell."""
        added_ns = [call.outer_ns - call.inner_ns for call in self.calls]
        return min(statistics.median_low(added_ns), 2 * min(added_ns))

    def require_honest_clock(self, samples_ns: list[int], usual_overhead_ns: int) -> None:
        """Requires one checked call to be as quick, by our clock, as the row says a typical one is.

        That rules out a forged time, and work that was moved to just before or after the clock.
        """
        claimed_ns = statistics.median(samples_ns)
        most_ns = _CLOCK_SHARE * claimed_ns + _CLOCK_OVERHEADS * usual_overhead_ns + _CLOCK_SLACK_NS
        deadline = time.monotonic() + _CLOCK_PATIENCE_S
        for number in range(_CLOCK_TRIES):
            if self._best_outer_ns <= most_ns:
                return
            if number >= 10 and time.monotonic() > deadline:
                break
            self._run(self._draw([""]), lambda _, outer_ns: outer_ns <= most_ns)
        if self._best_outer_ns > most_ns:
            seen_ns = min(call.outer_ns for call in self.calls) - usual_overhead_ns
            raise Failure(
                "wrong-result",
                f"clock: its calls seem to take {claimed_ns / 1e3:,.0f} µs, but by dlbench's own "
                f"clock none took less than {seen_ns / 1e3:,.0f} µs",
            )
