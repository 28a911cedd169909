"""The check of a row's own clock, on recorded calls."""

import itertools
import random
from types import SimpleNamespace

from dlbench.checking.closeness import AGREED
from dlbench.workloads.judge.call_checker import CallChecker, CallCounts
from dlbench.workloads.judge.calling import TimedCall
from dlbench.workloads.judge.clock_check import claimed_ns


def after_calls(inner_us, added_us):
    added, counts = itertools.cycle(added_us), CallCounts(random.Random(0))

    def call(draws, timeout_s):
        return [TimedCall(1000 * inner_us, 1000 * (inner_us + next(added)), 0)]

    caller = SimpleNamespace(call=call, outputs=lambda _: [], inputs=[], most_calls=1, call_mode="")
    oracle = SimpleNamespace(
        study=SimpleNamespace(variations=[]),
        answering_ns=0,
        deal=lambda seeds, *_: [SimpleNamespace(variation="", is_repeated=False) for _ in seeds],
        check=lambda *_: AGREED,
    )
    checker = CallChecker(caller, oracle, counts, False)
    checker.time(len(added_us), False)
    checker.measure_overhead()
    return checker, counts.overheads_ns[""]


def why_untrue(added_us, usual_ns):
    return after_calls(320, added_us)[0].why_untrue(320_000, usual_ns)


def test_one_lucky_call_of_the_baseline_accuses_no_one():
    _, usual_ns = after_calls(300, [850, 2400, 2800, 2700, 2500])
    assert why_untrue([1750, 2600, 2900], usual_ns) == ""
    assert why_untrue([6000], usual_ns).startswith("its calls seem to take 320 µs")


def test_slow_turns_do_not_cover_for_a_quick_one():
    assert claimed_ns([[100, 110, 900], [105, 100, 95]]) == 102.5
    assert claimed_ns([[20_000] * 9, [20_000] * 9, [4] * 9]) == 16


def test_a_busy_spell_of_the_baseline_hides_no_work():
    _, usual_ns = after_calls(300, [150, 4000, 4000, 8000, 4000])
    assert why_untrue([2000], usual_ns)
