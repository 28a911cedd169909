"""The sampling loop, on fake executors whose times are exact."""

import itertools

import pytest

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup, PlannedRow, SamplingLimits
from dlbench.engine.schedule.group import GroupRun, measure_in_turn
from dlbench.engine.schedule.policy import Executors, GroupPolicy
from dlbench.engine.workload import Executor, Kind, Samples, Sampling, Verified, Workload
from dlbench.results.records import Entry
from dlbench.results.rows import summarise

PLAIN = Sampling()


class Fake(Workload):
    """`cost_ms` gives the time of a process's n-th call. It may raise Failure."""

    kind = Kind("fake")

    def __init__(self, cost_ms, sampling=PLAIN, is_wrong_later=False):
        self.cost_ms, self._sampling, self.is_wrong_later = cost_ms, sampling, is_wrong_later

    @property
    def sampling(self):
        return self._sampling

    def workers(self, contestant, replicate):
        return []


class FakeExecutor(Executor):
    def __init__(self, row, log):
        self._row, self._log, self._numbers = row, log, itertools.count(1)

    def _time_ns(self, calls):
        return sum(
            round(1e6 * self._row.workload.cost_ms(next(self._numbers))) for _ in range(calls)
        )

    def verify(self, number, timeout_s):
        if number and self._row.workload.is_wrong_later:
            raise Failure("wrong-result", "it was cached")
        return Verified(self._time_ns(1), 0.0)

    def sample(self, calls, blocks, timeout_s):
        wall_ns = [self._time_ns(calls) for _ in range(blocks)]
        return Samples(wall_ns, sum(wall_ns))

    def take_steps(self, steps, timeout_s):
        return self.sample(1, steps, timeout_s)

    def after_turn(self, timeout_s):
        self._log.append(self._row.entry.name)


class Fakes(Executors):
    def __init__(self):
        self.turns = []

    def start(self, row, *_):
        return FakeExecutor(row, self.turns)


def measure(*workloads, budget_s=1.0, executors=None, **policy):
    rows = [
        PlannedRow(Entry.of_no_case(name), workload, Contestant(name, "", None, ""))
        for name, workload in zip("abc", workloads, strict=False)
    ]
    planned = PlannedGroup("group", rows, SamplingLimits(budget_s))
    run = GroupRun(planned, GroupPolicy(4, 4, **policy), executors or Fakes(), Observer())
    return measure_in_turn([run])[0]


def calls_in(row):
    return [part.calls * sum(len(turn.wall_ns) for turn in part.turns) for part in row.replicates]


def test_rows_take_turns_within_their_budget_and_start_up_stays_apart():
    executors = Fakes()
    group = measure(Fake(lambda n: 1), Fake(lambda n: 500 if n == 1 else 2), executors=executors)
    first, second = summarise(group)
    assert (first.timing.time_s.value, second.ratio.value) == pytest.approx((1e-3, 2))
    assert (second.timing.first_call_s, second.verdict, second.verified) == (0.5, "slower", True)
    assert [sum(calls_in(row)) for row in group.rows] == pytest.approx([1000, 500], rel=0.2)
    assert set(map(frozenset, zip(*[iter(executors.turns)] * 2, strict=True))) == {frozenset("ab")}


def test_the_policy_sets_the_turns():
    workloads = Fake(lambda n: 0.1), Fake(lambda n: 0.2)
    usual, short = measure(*workloads), measure(*workloads, equal_calls=True, short_turns=True)
    assert calls_in(usual.rows[0]) != calls_in(usual.rows[1])
    assert calls_in(short.rows[0]) == calls_in(short.rows[1])
    assert [len(group.rows[0].replicates[0].turns) for group in (usual, short)] == [12, 50]


def test_a_row_that_fails_costs_no_other():
    def dying(number):
        if number > 99:
            raise Failure("crash", "it died")
        return 1

    rows = summarise(measure(Fake(lambda n: 1), Fake(dying), Fake(lambda n: 1, PLAIN, True)))
    assert [row.status for row in rows] == ["ok", "crash", "wrong-result"]
    assert rows[0].timing.replicates == 4


@pytest.mark.parametrize("period", [3, 30, 300])
def test_slow_calls_count_though_a_replicate_would_end_before_the_first(period):
    scouted = Sampling(has_slow_calls=True)
    uneven = Fake(lambda n: 1 + 0.3 * period * (n % period == 0), scouted)
    row = summarise(measure(Fake(lambda n: 1, scouted), uneven, budget_s=0.2, is_gated=True))[1]
    assert row.ratio.value == pytest.approx(1.3, abs=0.05)


def test_epochs_are_cut_into_turns_whatever_the_budget():
    workloads = (Fake(lambda n: 1, Sampling(epochs=2, steps=steps)) for steps in (10, 6))
    turns = [row.replicates[0].turns for row in measure(*workloads, budget_s=100).rows]
    steps = [[len(turn.wall_ns) for turn in row] for row in turns]
    assert steps == [[2, 3, 2, 3] * 2, [1, 2, 1, 2] * 2]
