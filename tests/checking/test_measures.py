import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.checking.measures import measure_outputs
from dlbench.checking.reference import ExpectedOutput
from dlbench.worker.modules.outputs import thin


def measured(name, values, right, batch_size=2):
    ours, theirs = (thin(np.array(side, float), 1000, name) for side in (values, right))
    return measure_outputs([[ours]], [[ExpectedOutput(*theirs, 1e-5)]], batch_size, training=False)


def test_error_cosine_and_top1():
    found = measured("probabilities", [[4, 3], [1, 0]], [[3, 4], [1, 0]])
    assert found == pytest.approx((math.sqrt(2 / 26), 0.96, 0.5))


def test_nan_is_the_worst_error_and_a_number():
    assert measured("y", [1, np.nan], [1, 2])[:2] == (1e9, 0)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 200))
def test_thinning_keeps_to_its_limit_and_to_whole_rows_while_it_can(shape, most):
    array = np.arange(math.prod(shape)).reshape(shape)
    output = thin(array, most)
    assert output.shape == array.shape
    assert 0 < output.values.size == len(np.unique(output.values)) <= most
    if len(shape) > 1 and shape[0] * shape[-1] <= most:
        assert (len(output.values), output.values.shape[-1]) == (shape[0], shape[-1])


def test_a_large_common_offset_of_logits_hides_no_error():
    right = np.random.default_rng(0).normal(-100, 1, (1, 1, 50))
    noisy = right + np.random.default_rng(1).normal(0, 1, right.shape)
    assert measured("y", noisy, right, 1).error < 0.05
    assert measured("logits", noisy, right, 1).error > 0.5
