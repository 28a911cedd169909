import numpy as np
import pytest

from dlbench.stats.intervals import geometric_mean
from dlbench.stats.power import replicates_to_detect, replicates_to_settle


@pytest.mark.parametrize("scatter", [0.01, 0.04])
def test_a_run_sized_from_its_pilot_finds_the_difference_nine_times_in_ten(scatter):
    random, found = np.random.default_rng(0), 0
    for _ in range(1000):
        count = replicates_to_detect(random.normal(0, scatter, 5).tolist(), 0.03, least=5)
        found += geometric_mean(1.03 * np.exp(random.normal(0, scatter, count))).low > 1
    assert found >= 880


def test_settling_takes_more_replicates_the_more_they_scatter():
    near, far = ([0.015 + side * scatter for side in (-1, 1, -1, 1)] for scatter in (0.01, 0.04))
    assert 4 < replicates_to_settle(near, 0.02) < replicates_to_settle(far, 0.02) / 8
    assert replicates_to_settle([0.1], 0.02) is None
