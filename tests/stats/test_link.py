import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.stats.intervals import Estimate
from dlbench.stats.link import LinkFit, fit_link, leading_ranges

SIZES = [1024 * 4**step for step in range(10)]


def within(factor, times_s):
    return [Estimate(time_s, time_s / factor, time_s * factor) for time_s in times_s]


@given(
    latency_s=st.floats(1e-4, 1e-2),
    rate=st.floats(1e8, 3e9),
    noise=st.lists(st.floats(0.97, 1.03), min_size=10, max_size=10),
)
def test_the_fit_recovers_a_noisy_link(latency_s, rate, noise):
    times_s = [
        (latency_s + size / rate) * factor for size, factor in zip(SIZES, noise, strict=True)
    ]
    link = fit_link(SIZES, within(1.04, times_s))
    for fitted, true in [(link.latency_s, latency_s), (link.bytes_per_s, rate)]:
        assert fitted.value == pytest.approx(true, rel=0.06)
        assert fitted.low <= true <= fitted.high


def test_the_fit_gives_only_what_the_sizes_show():
    assert fit_link([1024], within(1.01, [1e-3])) == LinkFit(None, None)
    assert fit_link([1024, 4096], within(1.01, [1e-3, 1.01e-3])).bytes_per_s is None
    assert fit_link([2**26, 2**28], within(1.01, [0.1, 0.4])).latency_s is None
    assert fit_link([2**22 - 1, 2**22 + 1], within(1.001, [0.02, 0.04])) == LinkFit(None, None)


def test_the_fit_needs_narrow_intervals():
    assert fit_link([1024, 2**28], within(30, [1e-3, 0.4])) == LinkFit(None, None)
    assert fit_link([1024, 2**28], [Estimate(1e-3, None, None)] * 2) == LinkFit(None, None)


@given(st.lists(st.floats(1e-5, 1), min_size=10, max_size=10))
def test_no_latency_is_above_a_whole_transfer(times_s):
    latency = fit_link(SIZES, within(1.1, times_s)).latency_s
    assert latency is None or latency.value <= min(times_s)


def test_the_lead_changes_only_where_the_leader_is_clearly_beaten():
    assert leading_ranges([["a"], ["a", "b"], ["b", "c"], ["b"]]) == [(["a"], 0), (["b"], 2)]
