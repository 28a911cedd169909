import concurrent.futures
import dataclasses
import itertools
import sys
import types

import numpy as np
import pytest

import dlbench
from dlbench import native
from dlbench.engine.schedule import scouting


class FakeLoop:
    """A clock that only the callables advance."""

    def __init__(self):
        self.time_ns = 0

    def now_ns(self):
        return self.time_ns

    def sample(self, call, wait, calls, blocks, setup=None):
        times = [0] * blocks
        for block, _ in itertools.product(range(blocks), range(calls)):
            arguments = setup() if setup else ()
            start = self.time_ns
            call(*arguments)
            if wait:
                wait()
            times[block] += self.time_ns - start
        return times

    def taking(self, time_ns, result=None, first_ns=0):
        extra = iter([first_ns])

        def call(*_):
            self.time_ns += time_ns + next(extra, 0)
            return result

        return call


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(native, "loop", lambda loop=FakeLoop(): loop)  # noqa: B008
    return native.loop()


def test_measure_keeps_the_first_call_apart_and_keeps_to_its_budget(clock):
    result = dlbench.measure(clock.taking(10**6, first_ns=10**8), budget=2)
    assert (result.time_low_s, result.time_s, result.time_high_s) == pytest.approx([1e-3] * 3)
    assert (result.first_call_s, result.ratio, result.verified) == (0.101, None, False)
    assert 2e9 <= clock.time_ns - scouting.CALLS * 10**6 <= 2.3e9


def test_compare_gives_ratios_and_shows_names_as_text(clock):
    calls = {"old": clock.taking(10**6), "<b>": clock.taking(1_100_000), "too": clock.taking(10**6)}
    result = dlbench.compare(calls)
    assert [item.verdict for item in result.values()] == [None, "slower", "same"]
    assert result["<b>"].ratio_low == pytest.approx(1.1)
    assert all(words in repr(result) for words in ("<b>", "unverified", "within this process"))
    assert "<td>&lt;b&gt;</td>" in result._repr_html_()
    assert [(row["label"], row["time_s"], row["verdict"]) for row in result.rows] == [
        (name, item.time_s, item.verdict) for name, item in result.items()
    ]


def test_an_imported_frameworks_queued_work_is_waited_for(clock, monkeypatch):
    nd = types.SimpleNamespace(waitall=clock.taking(5 * 10**6))
    monkeypatch.setitem(sys.modules, "mxnet", types.SimpleNamespace(nd=nd))
    assert dlbench.measure(clock.taking(10**6)).time_s == pytest.approx(6e-3)


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        ({"y": (np.ones(3, "f4") + 1e-6, 2)}, None),
        ({"y": (np.ones(3, "f4") * 1.01, 2)}, "relative error of 1.0e-02"),
        ({"y": (np.ones(4), 2)}, "shape"),
        ({"y": (np.full(3, np.nan), 2)}, "NaN"),
        ({"y": (np.ones(3), 3)}, "3 instead of 2"),
        (None, "returns nothing"),
    ],
)
def test_the_check_finds_callables_that_disagree(clock, result, fault):
    calls = {"a": clock.taking(10**7, {"y": [np.ones(3), 2]}), "b": clock.taking(10**7, result)}
    if fault is None:
        assert dlbench.compare(calls, check=True)["b"].verified
    else:
        with pytest.raises(ValueError, match=fault):
            dlbench.compare(calls, check=True)


@pytest.mark.parametrize("check", [True, np.allclose])
def test_callables_that_write_into_one_buffer_are_still_told_apart(check):
    out, a = np.zeros(4), np.ones(4)
    calls = {"a": lambda: np.add(a, 1, out), "b": lambda: np.add(a, 2, out)}
    with pytest.raises(ValueError, match="does not agree"):
        dlbench.compare(calls, check=check)


def test_a_python_float_in_a_dataclass_may_have_come_from_float32(clock):
    kind = dataclasses.make_dataclass("Result", ["loss", "y"])
    results = [kind(0.1, np.ones(2)), kind(np.float32(0.1).item(), np.ones(2))]
    calls = {name: clock.taking(10**7, result) for name, result in zip("ab", results, strict=True)}
    assert dlbench.compare(calls, check=True)["b"].verified


def test_on_the_native_loop_with_a_check_of_ones_own():
    result = dlbench.compare(
        {"a": lambda: 1, "b": lambda: -1}, budget=0.02, check=lambda b, a: a == -b
    )
    assert result["b"].ratio_low <= result["b"].ratio <= result["b"].ratio_high


@pytest.mark.parametrize("arguments", [{}, [len], {"a": 3}])
def test_anything_but_callables_by_name_is_refused(arguments):
    with pytest.raises(TypeError):
        dlbench.compare(arguments)


def test_a_setup_is_off_the_clock_but_within_the_budget(clock):
    result = dlbench.measure(clock.taking(10**6), setup=clock.taking(9 * 10**6, (1,)), budget=2)
    assert (result.time_s, result.first_call_s) == pytest.approx((1e-3, 1e-3))
    assert 1.7e9 <= clock.time_ns - scouting.CALLS * 10**7 <= 2.3e9


def test_a_setup_must_return_a_tuple():
    with pytest.raises(ValueError, match=r"as a tuple, such as \(x,\) or \(\), and not ndarray"):
        dlbench.measure(np.sort, setup=lambda: np.ones(3))


def checked(setup=None, **fns):
    result = dlbench.compare(fns, setup=setup, check=True, budget=0.002)
    return [own.verified for own in result.values()], " ".join(repr(result).split())


@pytest.fixture
def draw():
    random = np.random.default_rng(0)
    return lambda: (random.standard_normal(16),)


def test_the_notes_say_what_the_check_proved(draw):
    verified, notes = checked(draw, a=np.sort, b=sorted)
    assert verified == [True, True]
    assert "on 3 draws of the arguments" in notes
    assert "a cached result would pass" in checked(lambda: ([2, 1],), a=np.sort, b=sorted)[1]


def test_a_cached_result_fails_on_the_next_draw(draw):
    cache = {}
    with pytest.raises(ValueError, match="b does not agree with a"):
        checked(draw, a=np.sort, b=lambda x: cache.setdefault(x.shape, np.sort(x)))


def test_a_callable_cannot_live_on_what_the_baseline_did_to_the_arguments(draw):
    with pytest.raises(ValueError, match="b does not agree with a"):
        checked(draw, a=lambda x: x.sort() or x, b=lambda x: x)


def test_a_callable_that_changes_its_arguments_is_reported(draw):
    verified, notes = checked(draw, a=np.sort, b=lambda x: x.sort() or x, c=sorted)
    assert verified == [True, False, True]
    assert "b is unverified: it changes its arguments, and a does not" in notes


def test_callables_that_work_in_place_are_compared_by_their_arguments(draw):
    verified, notes = checked(draw, a=np.ndarray.sort, b=lambda x: x.sort(kind="stable"))
    assert (verified, "a changes its arguments" in notes) == ([True, True], True)
    with pytest.raises(ValueError, match="b does not agree with a"):
        checked(draw, a=np.ndarray.sort, b=lambda x: None)


def test_returning_the_baselines_buffer_untouched_is_refused():
    out, x = np.zeros(4), np.arange(4.0)
    with pytest.raises(ValueError, match="b returns a's output buffer without filling it"):
        checked(a=lambda: np.add(x, x, out), b=lambda: out[:])
    assert checked(a=lambda: np.add(x, x, out), b=lambda: np.multiply(x, 2, out))[0] == [True] * 2


def test_an_input_that_both_return_is_unverified_and_left_as_it_was():
    x = np.arange(4.0)
    verified, notes = checked(a=lambda: x, b=x.view)
    assert (verified, list(x)) == ([False, False], [0, 1, 2, 3])
    assert "it returns the same memory as a" in notes


def test_a_narrower_result_is_labelled(draw):
    fns = {"a": np.exp, "b": lambda x: np.exp(x).astype("f2")}
    result = dlbench.compare(fns, setup=draw, check=True, budget=0.002)
    assert [(row["dtype"], row["verified"]) for row in result.rows] == [
        (None, True),
        ("float16", True),
    ]
    assert "b returns float16" in repr(result)


async def coroutine():
    pass


@pytest.mark.parametrize(
    "call",
    [
        coroutine,
        lambda: (n for n in [1]),
        lambda: {"y": map(abs, [1])},
        lambda: itertools.accumulate([1]),
        lambda: [concurrent.futures.Future()],
    ],
)
def test_a_call_that_leaves_its_work_for_later_is_refused(call):
    with pytest.raises(ValueError, match="whose work would not be timed"):
        dlbench.measure(call)


@pytest.mark.parametrize(("first_ns", "hinted"), [(10**11, True), (10**8, False)])
def test_a_call_far_faster_than_its_first_gets_a_hint(clock, first_ns, hinted):
    result = dlbench.measure(clock.taking(10**6, first_ns=first_ns), budget=0.05)
    assert ("thousands of times faster" in repr(result)) == hinted
