import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.engine.schedule import pilot
from dlbench.engine.schedule.order import balanced_orders


@given(st.integers(1, 9), st.integers())
def test_every_row_takes_every_place_and_neighbour_equally(count, seed):
    orders = list(itertools.islice(balanced_orders(count, random.Random(seed)), 2 * count))
    places = Counter(pair for order in orders for pair in enumerate(order))
    neighbours = Counter(pair for order in orders for pair in itertools.pairwise(order))
    assert list(places.values()) == [2] * count**2
    assert list(neighbours.values()) == [2] * (count * (count - 1))


@given(st.lists(st.floats(1e-8, 100), min_size=1, max_size=5), st.floats(1e-3, 100))
def test_each_row_gets_its_budget_or_the_minimum_of_samples(times_s, budget_s):
    schedule = pilot.schedule(times_s, budget_s)
    assert schedule.rounds >= pilot.LEAST_ROUNDS
    for time_s, share in zip(times_s, schedule.shares, strict=True):
        planned_s = schedule.rounds * share.blocks * share.calls * time_s
        assert (
            0.6 * budget_s <= planned_s <= 1.01 * max(1.4 * budget_s, pilot.LEAST_ROUNDS * time_s)
        )
        assert 1 <= share.blocks < 10


@pytest.mark.parametrize(
    ("times_ms", "pilot_ms", "windows"),
    [
        ([8, 4, 2, 1, 1, 1], None, 5),
        ([200, 1, 1, 1], None, 3),
        ([8, 4, 2, 1, 1, 1], 1, 4),
        ([2, 2, 2, 2, 2], 1, 3),
        ([], 900, 0),
    ],
)
def test_warm_up_lasts_until_times_are_steady(times_ms, pilot_ms, windows):
    clock = iter(times_ms)
    taken = pilot.warm_up(lambda calls: next(clock) / 1e3, 0.1, pilot_ms and pilot_ms / 1e3, 1.0)
    assert len(taken) == windows


@given(st.lists(st.floats(1e-3, 0.024), min_size=1, max_size=4), st.floats(0.15, 1))
def test_no_short_call_is_timed_only_with_cold_caches(times_s, budget_s):
    assert all(
        share.calls * share.blocks >= 3 for share in pilot.schedule(times_s, budget_s).shares
    )


@pytest.mark.parametrize(
    ("pilot_ms", "limit_ms", "found_ms"),
    [(8, 250, 0.2), (0.1, 250, 0.1), (8, 20, 8), (90, 900, 90)],
)
def test_a_pilot_that_met_a_stall_is_corrected_where_that_is_cheap(pilot_ms, limit_ms, found_ms):
    def time_calls_s(calls, blocks):
        return [8e-3, *[2e-4] * (blocks - 1)]

    found_s = pilot.second_look(time_calls_s, pilot_ms / 1e3, limit_ms / 1e3)
    assert found_s == pytest.approx(found_ms / 1e3)
