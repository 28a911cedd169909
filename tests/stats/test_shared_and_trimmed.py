import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dlbench.stats.clusters import Pooling, clusters_differ
from dlbench.stats.intervals import from_logs
from dlbench.stats.trimming import trimmed

draws = st.builds(
    lambda seed, count: np.random.default_rng(seed).standard_t(2, count).tolist(),
    st.integers(0, 999),
    st.integers(10, 30),
)


@given(draws)
def test_trimming_keeps_the_trimmed_mean_and_the_winsorised_scatter(values):
    kept, winsorised = trimmed(values), stats.mstats.winsorize(np.array(values), (0.2, 0.2))
    assert np.mean(kept) == pytest.approx(stats.trim_mean(values, 0.2))
    assert np.var(kept) * len(kept) == pytest.approx(winsorised.var() * len(values))


@pytest.mark.parametrize("count", [12, 24])
@pytest.mark.parametrize("degrees", [2, 100])
def test_a_trimmed_interval_holds_nineteen_times_in_twenty(count, degrees):
    runs = np.random.default_rng(0).standard_t(degrees, (600, count)) / 100
    held = [(ratio := from_logs(trimmed(run.tolist()))).low <= 1 <= ratio.high for run in runs]
    assert 0.92 < np.mean(held) < 0.98


@given(draws)
def test_clusters_differ_by_the_usual_analysis_of_variance(values):
    values = [value + (number % 3 == 0) for number, value in enumerate(values)]
    chance = stats.f_oneway(*(values[start::3] for start in range(3))).pvalue
    assert clusters_differ(values, [n % 3 for n in range(len(values))]) == (chance < 0.05)


def test_one_slow_fork_does_not_move_its_process():
    logs = [number % 4 + 0.01 * (number // 4) for number in range(24)]
    logs[-1] += 1
    found = Pooling([number % 4 for number in range(24)], trims=True).independent(logs)
    assert found == pytest.approx([0.025, 1.025, 2.025, 3.025])
