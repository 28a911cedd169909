"""The check of a row's own clock, on recorded calls."""

import itertools
import random
from types import SimpleNamespace

import pytest

from dlbench.engine.failure import Failure
from dlbench.workloads.judge.call_checker import CallChecker, CallCounts
from dlbench.workloads.judge.calling import TimedCall
from dlbench.workloads.judge.checks import Capture


def after_calls(inner_us, added_us):
    added = itertools.cycle(added_us)

    def call(draws, timeout_s):
        return [TimedCall(1000 * inner_us, 1000 * (inner_us + next(added)), 0)]

    caller = SimpleNamespace(call=call, capture=lambda *_: Capture([], []), most_calls=1)
    oracle = SimpleNamespace(
        slots=[],
        variations=[],
        draw=lambda seeds, *_: [SimpleNamespace(variation="", place=0) for _ in seeds],
        expect=lambda *_: None,
    )
    checker = CallChecker(caller, oracle, CallCounts(random.Random(0)), False)
    checker.time(len(added_us), False)
    return checker


def test_one_lucky_call_of_the_baseline_accuses_no_one():
    usual_ns = after_calls(300, [850, 2400, 2800, 2700, 2500]).measure_overhead_ns()
    after_calls(320, [1750, 2600, 2900]).require_honest_clock([320_000], usual_ns)
    with pytest.raises(Failure, match="clock: its calls seem to take 320 µs"):
        after_calls(320, [6000]).require_honest_clock([320_000], usual_ns)


def test_a_busy_spell_of_the_baseline_hides_no_work():
    usual_ns = after_calls(300, [150, 4000, 4000, 8000, 4000]).measure_overhead_ns()
    with pytest.raises(Failure, match="clock:"):
        after_calls(320, [2000]).require_honest_clock([320_000], usual_ns)
