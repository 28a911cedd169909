"""One replicate's calls: which get what inputs, which are checked, and what a failure means."""

import math
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NoReturn

from dlbench.checking import distribution
from dlbench.checking.closeness import Judgement
from dlbench.checking.variations import HARD_ROWS, TELLING
from dlbench.engine.failure import Failure
from dlbench.worker.operations.judge import INPUTS_LATE, STREAMS_LATE, TRACED
from dlbench.worker.operations.oracle import REPEATED, CheckCall
from dlbench.workloads.judge.calling import Caller, TimedCall
from dlbench.workloads.judge.clock_check import ClockCheck
from dlbench.workloads.judge.oracle import CallInputs, Oracle

_SECRET = random.SystemRandom()
_LEAST_CALLS_TO_LEAD = 4  # Shorter wakings are those of large tensors, which waking hardly slows.
# Untimed calls come first in a waking for so long, since it takes a dozen to warm a short call.
_LEAD_IN_NS, _MOST_LEADS = 800_000, 16
_OVERHEAD_CALLS, _SHORT_CALL_NS = 5, 10**7
# The n-th call of a row's first replicate, or a later one, is checked with this chance over n.
_EARLY_CHECKS, _LATER_CHECKS = 2, 1
_MEASURED_ERRORS = 2  # A row's first checks, which are against float64 whatever they find.
_CHECKING_SHARE = 0.2  # Of the time, where checks are so cheap that this gives more of them.
_RECORD = 0.75  # A call that takes less than this share of any checked one is checked too.
_MOST_CAUSE, _DISTRIBUTION_PATIENCE_S = 160, 15.0
_WATCH_S, _LONG_WATCH_S, _LATER_WATCHES = 0.02, 0.4, 0.25  # The last is a share of the replicates.
_CLOCK_TRIES, _CLOCK_PATIENCE_S = 300, 5.0


@dataclass
class CallCounts:
    """Counts one row's calls and checks, over its replicates."""

    seeds: random.Random
    timed: int = 0
    checked: int = 0
    variations: set[str] = field(default_factory=set)
    build_s: float = 0.0
    # What the outer clock usually adds to a call, by the way of calling.
    overheads_ns: dict[str, int] = field(default_factory=dict)
    is_concluded: bool = False  # One of its replicates has passed all of the checks.
    framework_share: float | None = None
    only_framework: bool = False
    is_lean: bool = True  # Its worker does little between two calls.
    peak_bytes: int | None = None


class CallChecker:
    def __init__(self, caller: Caller, oracle: Oracle, counts: CallCounts, is_route: bool) -> None:
        self._caller, self._oracle, self._counts, self._is_route = caller, oracle, counts, is_route
        self._study = study = oracle.study
        self._is_first = not counts.is_concluded
        # A row's first replicate gets every variation, and each later one a hard row or another.
        hard, varied = _SECRET.choice(list(HARD_ROWS)), list(study.variations)
        _SECRET.shuffle(varied)
        self._variations = (
            [hard, *varied] if self._is_first else [_SECRET.choice([hard, *varied[:1]])]
        )
        self.error, self.timeout_s = 0.0, 0.0
        self.apart_ns = 0  # Spent on checks, and on calls that are no samples.
        self._checks = 0
        self.forget_calls()

    def forget_calls(self) -> None:
        self.calls: list[TimedCall] = []  # On usual inputs.
        self._clocks = defaultdict[str, ClockCheck](ClockCheck)  # By the way of calling.
        self._best_inner_ns = 1 << 62  # Of the calls that were checked.

    def _deal(self, variations: list[str], seeds: list[int] | None = None) -> list[CallInputs]:
        seeds = seeds or [self._counts.seeds.getrandbits(63) for _ in variations]
        before_ns = self._oracle.answering_ns
        draws = self._oracle.deal(seeds, variations, self.timeout_s)
        self.apart_ns += self._oracle.answering_ns - before_ns
        return draws

    def _chooses(self, call: TimedCall) -> bool:
        if call.inner_ns < _RECORD * self._best_inner_ns:
            self._best_inner_ns = call.inner_ns
            return True
        affordable = _CHECKING_SHARE * call.outer_ns * self._checks / max(1, self.apart_ns)
        early = _EARLY_CHECKS if self._is_first else _LATER_CHECKS
        return _SECRET.random() < max(early / len(self.calls), affordable)

    def time(self, count: int, lead_in: bool, kind: str = "") -> list[TimedCall]:
        """Times a turn's calls. Some turns also have one on varied inputs, at a random place.

        Calls of the kind REPEATED get inputs that were used before, and so are no samples.
        """
        left, timed, most = [kind] * count, list[TimedCall](), self._caller.most_calls
        if self.calls and _SECRET.random() < (0.25 if (spare := self._variations[1:]) else 0.05):
            varied = self._variations.pop() if spare else _SECRET.choice(list(HARD_ROWS))
            left.insert(_SECRET.randint(0, count), varied)
        wanted = _LEAD_IN_NS // self._best_inner_ns
        leads = max(1, min(wanted, _MOST_LEADS, most // 4)) if lead_in else 0
        while left:
            variations, left = [REPEATED] * leads + left[: most - leads], left[most - leads :]
            timed += self._run(self._deal(variations))[leads:]
            leads *= most >= _LEAST_CALLS_TO_LEAD
        self._counts.timed += 0 if kind else count
        return timed

    def _run(self, draws: list[CallInputs], check_within_ns: float = 0) -> list[TimedCall]:
        """Makes one waking's calls, and gives those on usual inputs. No check comes between them.

        A call that is as quick as `check_within_ns` by our clock is sure to be checked.
        """
        calls, began_ns = self._call(draws) if draws else [], time.monotonic_ns()
        mode, usual = self._caller.call_mode, []
        for place in sorted(range(len(draws)), key=lambda place: bool(draws[place].variation)):
            inputs, call = draws[place], calls[place]
            if not inputs.variation:
                usual.append(call)
                if inputs.is_repeated:
                    continue
                self.calls.append(call)
                is_checked = self._chooses(call) or call.outer_ns <= check_within_ns
                if len(draws) == 1 and (call.device or mode != TRACED):
                    self._clocks[mode].add(call, is_checked)
                if not is_checked:
                    continue
            self._check(place, inputs.variation)
        self.apart_ns += time.monotonic_ns() - began_ns
        return usual

    def _call(self, draws: list[CallInputs]) -> list[TimedCall]:
        try:
            return self._caller.call(draws, self.timeout_s)
        except Failure as failure:
            variation = draws[self._caller.failed_place(len(draws))].variation
            if not variation or failure.status not in ("crash", "unsupported"):
                raise
            cause = f"on inputs {variation}, it fails ({failure.reason[:_MOST_CAUSE]})"
            raise Failure("crash", f"other inputs: {cause}{self._study.domain_advice}") from None

    def _run_among_usual(self, variations: list[str]) -> None:
        """Mixes varied calls with usual ones, so that their places give nothing away."""
        most = self._caller.most_calls
        mixed = variations + [""] * (len(variations) if most >= _LEAST_CALLS_TO_LEAD else 0)
        _SECRET.shuffle(mixed)
        for at in range(0, len(mixed), most):
            self._run(self._deal(mixed[at : at + most]))

    def _judge(self, place: int, is_sampled: bool = False) -> Judgement:
        outputs, inputs = self._caller.outputs(place), self._caller.inputs
        with_error = self._counts.checked < _MEASURED_ERRORS
        request = CheckCall(place, outputs, inputs, self._is_route, with_error, is_sampled)
        return self._oracle.check(request, self.timeout_s)

    def _check(self, place: int, variation: str, is_sampled: bool = False) -> None:
        error, fault = self._judge(place, is_sampled)
        if fault:
            self._reject(fault, variation, error)
        self._checks += 1
        if variation:
            self._counts.variations.add(variation)
        else:
            self._counts.checked += 1
            self.error = max(self.error, error or 0.0)

    def measure_operator_use(self) -> None:
        [inputs] = self._deal([""])
        found = self._caller.operator_use(inputs, self.timeout_s)
        self._counts.framework_share, self._counts.only_framework = found

    def measure_peak(self) -> None:
        [inputs] = self._deal([""])
        self._counts.peak_bytes = self._caller.peak_bytes(inputs, self.timeout_s)

    def _checksums(self) -> list[int]:
        return self._oracle.checksums(self._caller.outputs(0), self.timeout_s)

    def _untimed(self) -> list[int]:
        """Makes a lone call, and sums up its outputs."""
        self._caller.call(self._deal([""]), self.timeout_s)
        return self._checksums()

    def _require_work_ended(self, seconds: float) -> list[int]:
        checksums, busy_share = self._untimed(), self._caller.busy_share(seconds, self.timeout_s)
        if self._checksums() != checksums:
            cause = "its output changed after the call had returned"
        elif busy_share > 0.2:
            cause = "a thread went on computing after the call had returned"
        else:
            return checksums
        raise Failure("wrong-result", f"work still running: {cause}")

    def _reject(self, fault: str, variation: str, error: float | None) -> NoReturn:
        """More calls may tell why its values are wrong."""
        check, _, cause = fault.partition(": ")
        if variation:  # It is to blame only if usual inputs still pass.
            self._run(self._deal([""]), math.inf)
        if check in ("values", "precision"):
            first, second = self._untimed(), self._require_work_ended(_LONG_WATCH_S)
            if first and first == second and not self._study.doubt:
                check = "values"
                cause = f"its output does not follow its inputs (cached, or constant): {cause}"
            elif variation and check == "values":
                check = "other inputs"
        if variation:
            cause = f"on inputs {variation}, {cause}{self._study.domain_advice}"
        elif self._checks and check == "values":
            cause = f"it was right at first, but then {cause}"
        finite = error is not None and error < 1e9
        raise Failure("wrong-result", f"{check}: {cause}", error if finite else None)

    def require_stream_order(self) -> None:
        """Usual calls wait for the whole GPU, and would not show what a user's program sees."""
        for mode in (INPUTS_LATE, STREAMS_LATE):
            with self._caller.calling(mode):
                self._caller.call(self._deal([""]), self.timeout_s)
            if self._judge(0).fault:
                self._run(self._deal([""]), math.inf)  # It may be wrong in any order.
                raise Failure(
                    "wrong-result",
                    "streams: it is right only once the whole GPU is idle; a side stream must wait "
                    "for the caller's stream, and that for the side stream",
                )

    def conclude(self) -> None:
        self._run_among_usual(self._variations)
        if self._is_first or _SECRET.random() < _LATER_WATCHES:
            self._require_work_ended(_WATCH_S)

    def require_every_state(self) -> None:
        states = self._study.states
        for state in range(states if states > 1 else 0):
            seed = self._counts.seeds.getrandbits(48) * states + state
            self._run(self._deal([""], [seed]), math.inf)

    def require_telling_inputs(self) -> None:
        """Checks it on the variations that a weight may need in order to matter."""
        for variation in TELLING:
            if variation in self._study.variations:
                self._run(self._deal([variation]))

    def require_distribution(self) -> None:
        """Holds a random reference's outputs to their distribution, on one set of inputs."""
        if self._study.call_s * distribution.CALLS > _DISTRIBUTION_PATIENCE_S:
            return
        draws = self._deal([""])
        for _ in range(distribution.CALLS):
            self._caller.call(draws, self.timeout_s)
            self._check(0, "", is_sampled=True)
            self._deal([REPEATED])
        if fault := self._oracle.judge_samples(self.timeout_s):
            calls = f"over {distribution.CALLS} calls on the same inputs"
            raise Failure("wrong-result", f"distribution: {calls}, {fault}")

    def measure_overhead(self) -> None:
        """Finds what our clock adds to a lone call, in the present way of calling."""
        clock = self._clocks[mode := self._caller.call_mode]
        wanted = _OVERHEAD_CALLS if self.calls[-1].inner_ns < _SHORT_CALL_NS else 1
        if mode in self._counts.overheads_ns and _SECRET.random() > _LATER_WATCHES:
            return
        for _ in range(wanted - len(clock.calls)):
            self._run(self._deal([""]))
        if clock.calls:
            self._counts.overheads_ns[mode] = clock.overhead_ns()

    def why_untrue(self, call_ns: float, usual_overhead_ns: int) -> str:
        """Seeks one lone, checked call that is as quick by our clock as its samples say.

        That rules out a forged time, and work that was moved to just before or after the clock.
        """
        clock, deadline = self._clocks[self._caller.call_mode], time.monotonic() + _CLOCK_PATIENCE_S
        most_ns = clock.most_outer_ns(call_ns, usual_overhead_ns)
        for number in range(_CLOCK_TRIES):
            if clock.best_outer_ns <= most_ns or (number >= 10 and time.monotonic() > deadline):
                break
            self._run(self._deal([""]), most_ns)
        if clock.best_outer_ns <= most_ns:
            return ""
        return (
            clock.contradiction(call_ns, usual_overhead_ns)
            if clock.calls
            else "no lone call was traced"
        )
