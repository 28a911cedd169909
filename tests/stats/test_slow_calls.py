"""Calls that are slow now and then count, and stalls of the machine do not. Times are simulated."""

import itertools
import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dlbench.engine.schedule import pilot, scouting
from dlbench.report.gate import comment
from dlbench.results.comparison import compare_runs
from dlbench.results.gate import judge_run
from dlbench.results.records import METHOD, Load, Replicate, Turn
from dlbench.results.rows import summarise
from dlbench.stats.host_state import LEAST_DRIFT, with_host_drift
from dlbench.stats.intervals import from_logs
from tests import recorded

STALL_NS = 20_000_000


def calls_ns(period, factor=1.0):
    """Every `period`-th call is slow, such that the mean is 30% up."""
    for number in itertools.count(1):
        yield 1e6 * factor * (1 + 0.3 * period * bool(period and number % period == 0))


def simulated(label, draw, period=0, factor=1.0, stalls=0.0, calls=20, turns=8):
    """`stalls` is the share of time that is added, in steps of 20 ms without the processor."""
    times_ns, replicates = calls_ns(period, factor), []
    for _ in range(10):
        taken = []
        for _ in range(turns):
            busy_ns = [
                round(sum(itertools.islice(times_ns, calls)) * draw.gauss(1, 0.004))
                for _ in range(draw.choice([4, 5, 6]))
            ]
            wall_ns = [ns + STALL_NS * (draw.random() < stalls * ns / STALL_NS) for ns in busy_ns]
            taken.append(Turn(start_s=0, wall_ns=wall_ns, cpu_ns=sum(busy_ns)))
        replicates.append(Replicate(first_call_ns=1, warm_up_ns=[], calls=calls, turns=taken))
    return replace(recorded.measured(label), replicates=replicates)


def gated(*rows, method=METHOD):
    return replace(recorded.group(*rows), method=method, gate=0.05, margin=0.003, trimmed=True)


@pytest.mark.parametrize("period", [3, 30, 300])
@pytest.mark.parametrize("stalls", [0, 0.02])
def test_the_ratio_follows_the_mean(period, stalls):
    draw = random.Random(period)
    even, uneven = (
        simulated(str(own), draw, own, stalls=stalls, calls=2, turns=60) for own in (0, period)
    )
    rows = summarise(gated(even, uneven))
    assert rows[1].ratio.value == pytest.approx(1.3, abs=0.07)
    assert (rows[1].verdict, judge_run(rows).has_failed) == ("slower", True)
    assert summarise(gated(uneven, even))[1].verdict == "faster"


def test_stalls_neither_part_equals_nor_hide_a_percent():
    draw, verdicts = random.Random(0), []
    for _ in range(20):
        rows = [simulated(str(own), draw, factor=own, stalls=0.02) for own in (1, 1.0, 1.01)]
        verdicts.append([row.verdict for row in summarise(gated(*rows))[1:]])
    assert sum(equal in ("faster", "slower") for equal, _ in verdicts) <= 2
    assert sum(slower == "slower" for _, slower in verdicts) >= 18


def test_two_runs_are_compared_by_their_means():
    draw = random.Random(0)
    old, new = (
        (recorded.HEADER, [gated(simulated("numpy", draw, period, calls=2, turns=30))])
        for period in (0, 30)
    )
    [pair] = compare_runs(old, new).pairs
    assert math.exp(pair.shift.centre) == pytest.approx(1.3, abs=0.04)


def test_an_older_file_keeps_its_times_and_not_a_wrong_ratio():
    draw = random.Random(0)
    rows = [simulated(str(period), draw, period, calls=1, turns=40) for period in (0, 30)]
    older, newer = (summarise(gated(*rows, method=method))[1] for method in (1, METHOD))
    assert older.timing.time_s.value == pytest.approx(1e-3, rel=0.01)
    assert newer.timing.time_s.value == pytest.approx(1.3e-3, rel=0.04)
    assert older.ratio.value == pytest.approx(1.3, rel=0.04)


@pytest.mark.parametrize(("calls", "is_ruled_out"), [(1, False), (20, True)])
def test_few_calls_rule_no_slowdown_out(calls, is_ruled_out):
    rows = [simulated(label, random.Random(0), calls=calls) for label in "ab"]
    parts = comment(recorded.HEADER, judge_run(summarise(gated(*rows))))
    assert ("is ruled out" in " ".join(itertools.chain(*parts))) == is_ruled_out


def scouted(times_ns, taken_s=0.0):
    def time_blocks(calls, blocks):
        return [sum(itertools.islice(times_ns, calls)) / 1e9 for _ in range(blocks)], taken_s

    return scouting.scout(time_blocks, 1e-3, 0.1, 1.0, 3.0)


@given(st.integers(3, 300))
def test_scouting_finds_a_period_and_the_schedule_holds_two(period):
    found = scouted(calls_ns(period))
    assert found.period == period
    schedule, _ = scouting.make_room(pilot.schedule([1e-3], 0.08), [found], math.inf)
    [share] = schedule.shares
    assert (schedule.rounds - 1) * share.calls * share.blocks >= 2 * period


def test_one_slow_call_is_start_up_and_a_rivals_delay_is_nothing():
    found = scouted(itertools.chain([1e6] * 9, [2e8], calls_ns(0)))
    assert (found.period, found.start_up) == (0, 10)
    assert scouted(calls_ns(30), taken_s=0.15).period == 0


def test_waiting_off_the_clock_excuses_no_slow_call():
    load = Load(elapsed_ns=1000, waited_ns=500)
    assert (load.taken_ns(1000), load.taken_ns(100)) == (500, 50)
    assert scouting.in_seconds([1000], 990, load)[1] == pytest.approx(1e-8)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=12))
def test_host_drift_widens_an_interval_and_keeps_its_ratio(logs):
    plain, widened = from_logs(logs), from_logs(with_host_drift(logs))
    assert widened.value == pytest.approx(plain.value)
    assert widened.high >= max(plain.high, widened.value * math.exp(1.96 * LEAST_DRIFT))
    assert from_logs(with_host_drift(logs, contended=0.5)).high > max(
        widened.high, 1.05 * plain.value
    )


def test_an_interval_between_frameworks_holds_under_a_lasting_state():
    draw, held = random.Random(0), {"numpy": [], "torch": []}
    for _ in range(200):
        state = draw.gauss(0, 0.007)
        scatter = [math.exp(draw.gauss(state, 0.01)) for _ in range(6)]
        for framework, holds in held.items():
            rows = recorded.by("numpy", 1, scatter=[1] * 6), recorded.by(framework, 1, "b", scatter)
            ratio = summarise(replace(recorded.group(*rows), method=METHOD))[1].ratio
            holds.append(ratio.low <= 1 <= ratio.high)
    assert statistics.fmean(held["torch"]) >= 0.93 > 0.85 > statistics.fmean(held["numpy"])
