import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.stats.drift import _medians
from dlbench.stats.sums import Amount, total


def amount(values):
    return Amount(float(np.mean(values)), list(map(float, values)))


TIMES = st.lists(st.floats(1e-6, 10), min_size=4, max_size=4).map(amount)


@given(TIMES, TIMES, TIMES)
def test_the_parts_and_the_remainder_make_the_whole(whole, one, other):
    again = total([one, other, whole - one - other], whole)
    assert again.replicates == pytest.approx(whole.replicates, abs=1e-12)


@given(TIMES, TIMES)
def test_a_share_lies_within_its_interval_or_has_none(part, whole):
    share = part.share_of(whole)
    assert (share.low is not None) == whole.is_clear
    assert share.low is None or share.low <= share.value <= share.high


@pytest.mark.parametrize("replicates", [3, 10])
def test_a_shares_interval_holds_the_truth_95_times_in_100(replicates):
    random, held = np.random.default_rng(0), 0
    for _ in range(2000):
        part, rest = random.normal(7, 0.3, replicates), random.normal(3, 0.3, replicates)
        share = amount(part).share_of(amount(part + rest))
        held += share.low <= 0.7 <= share.high
    assert 0.935 <= held / 2000 <= 0.965


def test_one_replicate_gives_no_interval():
    assert amount([1]).share_of(amount([2])).low is None
    assert not amount([1]).is_clear


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=9))
def test_the_quick_median_is_numpys(values):
    assert _medians(np.array([values, values[::-1]])) == pytest.approx([np.median(values)] * 2)
