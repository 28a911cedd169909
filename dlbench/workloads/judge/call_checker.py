"""One replicate's calls: which get what inputs, which are checked, and what a failure means."""

import math
import random
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NoReturn

from dlbench.checking import distribution
from dlbench.checking.tolerances import precision_of
from dlbench.engine.failure import Failure
from dlbench.specs.variations import HARD_ROWS, TELLING
from dlbench.worker.operations.judge import IN_ORDER
from dlbench.workloads.judge.calling import Caller, TimedCall
from dlbench.workloads.judge.checks import Capture, check_call
from dlbench.workloads.judge.oracle import CallInputs, ExpectedOutputs, Oracle

_SECRET = random.SystemRandom()
_LEAST_CALLS_TO_LEAD = 4  # Shorter wakings are those of large tensors, which waking hardly slows.
_TINY_CALL_NS, _TINY_LEADS = 200_000, 4  # It takes that many untimed calls to warm the caches.
_OVERHEAD_CALLS, _SHORT_CALL_NS = 5, 10**7
_EARLY_CHECKS = 2  # The n-th call of a replicate is checked with a chance of at least this over n.
_CHECKING_SHARE = 0.2  # Of the time, where checks are so cheap that this gives more of them.
_RECORD = 0.75  # A call that takes less than this share of any checked one is checked too.
_LATER_VARIATIONS, _MOST_CAUSE, _DISTRIBUTION_PATIENCE_S = 2, 160, 15.0
_WATCH_S, _LONG_WATCH_S = 0.02, 0.4
# Of the outer clock over a typical sample: a share, the baseline's overhead, and what waking costs.
_CLOCK_SHARE, _CLOCK_OVERHEADS, _CLOCK_SLACK_NS = 1.1, 1.5, 200_000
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
    is_lean: bool = True  # Its worker does little between two calls.
    peak_bytes: int | None = None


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

    def forget_calls(self) -> None:
        self.calls: list[TimedCall] = []  # On usual inputs.
        self._lone_calls: list[TimedCall] = []  # Those of them that had a waking to themselves.
        self._best_inner_ns = self._best_outer_ns = 1 << 62  # Of the calls that were checked.

    def _draw(self, variations: list[str]) -> list[CallInputs]:
        seeds = [self._counts.seeds.getrandbits(63) for _ in variations]
        return self._oracle.draw(seeds, variations, self.timeout_s)

    def _chooses(self, call: TimedCall) -> bool:
        if call.inner_ns < _RECORD * self._best_inner_ns:
            self._best_inner_ns = call.inner_ns
            return True
        affordable = _CHECKING_SHARE * call.outer_ns * self._checks / max(1, self.apart_ns)
        return _SECRET.random() < max(_EARLY_CHECKS / len(self.calls), affordable)

    def time(self, count: int, lead_in: bool) -> list[TimedCall]:
        """Times a turn's calls. Some turns also have one on varied inputs, at a random place."""
        left, timed, most = [""] * count, list[TimedCall](), self._caller.most_calls
        if self.calls and _SECRET.random() < (0.25 if self._variations else 0.05):
            varied = self._variations.pop() if self._variations else _SECRET.choice(list(HARD_ROWS))
            left.insert(_SECRET.randint(0, count), varied)
        is_tiny = lead_in and self.calls[-1].inner_ns < _TINY_CALL_NS and most > 4 * _TINY_LEADS
        leads = _TINY_LEADS if is_tiny else int(lead_in)
        while left:
            variations, left = [""] * leads + left[: most - leads], left[most - leads :]
            timed += self._run(self._draw(variations))[leads:]
            leads *= most >= _LEAST_CALLS_TO_LEAD
        self._counts.timed += count
        return timed

    def _run(self, draws: list[CallInputs], check_within_ns: float = 0) -> list[TimedCall]:
        """Makes one waking's calls, and gives those on usual inputs. No check comes between them.

        A call that is as quick as `check_within_ns` by our clock is sure to be checked.
        """
        began_ns = time.monotonic_ns()
        varied = {
            draw.place: self._oracle.expect(draw, self.timeout_s)
            for draw in draws
            if draw.variation
        }
        self.apart_ns += time.monotonic_ns() - began_ns
        draws = [inputs for inputs in draws if varied.get(inputs.place, True)]
        calls, start = self._call(draws) if draws else [], len(self.calls)
        began_ns = time.monotonic_ns()
        for place in sorted(range(len(draws)), key=lambda place: bool(draws[place].variation)):
            inputs, call = draws[place], calls[place]
            if not inputs.variation:
                self.calls.append(call)
                is_checked = self._chooses(call) or call.outer_ns <= check_within_ns
                if len(draws) == 1:
                    self._lone_calls.append(call)
                    if is_checked:
                        self._best_outer_ns = min(self._best_outer_ns, call.outer_ns)
                if not is_checked:
                    continue
            capture = self._caller.capture(place, self.timeout_s)
            expected = varied.get(inputs.place) or self._oracle.expect(inputs, self.timeout_s)
            self._check(capture, inputs, expected)
        self.apart_ns += time.monotonic_ns() - began_ns
        return self.calls[start:]

    def _call(self, draws: list[CallInputs]) -> list[TimedCall]:
        try:
            return self._caller.call(draws, self.timeout_s)
        except Failure as failure:
            variation = draws[self._caller.failed_place() % len(draws)].variation
            if not variation or failure.status not in ("crash", "unsupported"):
                raise
            cause = f"on inputs {variation}, it fails ({failure.reason[:_MOST_CAUSE]})"
            raise Failure("crash", f"other inputs: {cause}{self._oracle.domain_advice}") from None

    def _run_among_usual(self, variations: list[str]) -> None:
        """Mixes varied calls with usual ones, so that their places give nothing away."""
        most = self._caller.most_calls
        mixed = variations + [""] * (len(variations) if most >= _LEAST_CALLS_TO_LEAD else 0)
        _SECRET.shuffle(mixed)
        for at in range(0, len(mixed), most):
            self._run(self._draw(mixed[at : at + most]))

    def _captured(self, inputs: CallInputs) -> Capture:
        self._caller.call([inputs], self.timeout_s)
        return self._caller.capture(0, self.timeout_s)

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

    def measure_peak(self) -> None:
        [inputs] = self._draw([""])
        self._counts.peak_bytes = self._caller.peak_bytes(inputs, self.timeout_s)

    def _untimed(self) -> Capture:
        return self._captured(*self._draw([""]))

    def _reject(self, fault: str, variation: str, error: float | None) -> NoReturn:
        """More calls may tell why its values are wrong."""
        check, _, cause = fault.partition(": ")
        if variation:  # It is to blame only if usual inputs still pass.
            self._run(self._draw([""]), math.inf)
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
            capture = self._captured(inputs)
        names, expected = (
            [slot.name for slot in self._oracle.slots],
            self._oracle.expect(inputs, self.timeout_s),
        )
        if expected and check_call(capture, inputs, expected, names, self._is_route)[1]:
            self._run(self._draw([""]), math.inf)  # It may be wrong in any order.
            raise Failure(
                "wrong-result",
                "streams: it is right only once the whole GPU is idle; a side stream must wait for "
                "the caller's stream, and that for the side stream",
            )

    def conclude(self) -> None:
        self._run_among_usual([*self._variations, _SECRET.choice(list(HARD_ROWS))])
        if late := self._caller.work_left(self._untimed(), _WATCH_S, self.timeout_s):
            raise Failure("wrong-result", late)

    def require_every_state(self) -> None:
        states = self._oracle.states
        for state in range(states if states > 1 else 0):
            seed = self._counts.seeds.getrandbits(48) * states + state
            self._run(self._oracle.draw([seed], [""], self.timeout_s), math.inf)

    def require_telling_inputs(self) -> None:
        """Checks it on the variations that a weight may need in order to matter."""
        for variation in TELLING:
            if variation in self._oracle.variations:
                self._run(self._draw([variation]))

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
            capture = self._captured(inputs)
            self._check(capture, inputs, expected)
            for place in theirs:
                ours[place].append(distribution.sample_of(capture.outputs[place].values))
        for place, form in names.items():
            rounding = 4 * precision_of(form.dtype).unit
            if feature := distribution.judge_distribution(ours[place], theirs[place], rounding):
                calls = f"over {distribution.CALLS} calls on the same inputs"
                cause = f"{calls}, {form.name} differs from the reference's in its {feature}"
                raise Failure("wrong-result", f"distribution: {cause}")

    def measure_overhead_ns(self) -> int:
        """Finds what our clock adds to a lone call: the least may be luck, the median a stall."""
        while len(self._lone_calls) < _OVERHEAD_CALLS and self.calls[-1].inner_ns < _SHORT_CALL_NS:
            self._run(self._draw([""]))
        added_ns = [call.outer_ns - call.inner_ns for call in self._lone_calls]
        return min(statistics.median_low(added_ns), 2 * min(added_ns))

    def require_honest_clock(self, samples_ns: list[int], usual_overhead_ns: int) -> None:
        """Requires one lone, checked call to be as quick by our clock as its samples say.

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
            self._run(self._draw([""]), most_ns)
        if self._best_outer_ns > most_ns:
            seen_ns = min(call.outer_ns for call in self._lone_calls) - usual_overhead_ns
            raise Failure(
                "wrong-result",
                f"clock: its calls seem to take {claimed_ns / 1e3:,.0f} µs, but by dlbench's own "
                f"clock none took less than {seen_ns / 1e3:,.0f} µs",
            )
