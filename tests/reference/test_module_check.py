import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.reference.module_check import centred, float32_fault, measure_agreement, misfit
from dlbench.worker.modules.outputs import Expected, Output, thin


def whole(values):
    return thin(np.array(values, float), 1000)


def test_error_cosine_and_top1():
    right = [Expected("logits", [whole([[3, 4], [1, 0]])], 1e-5)]
    found = measure_agreement([[whole([[4, 3], [1, 0]])]], right, 2, training=False)
    assert (found.error, found.cosine, found.top1) == pytest.approx((math.sqrt(2 / 26), 0.96, 0.5))


def test_nan_is_the_worst_error_and_a_number():
    right = [Expected("y", [whole([1, 2])], 1e-5)]
    found = measure_agreement([[whole([1, np.nan])]], right, 2, training=False)
    assert (found.error, found.cosine) == (1e9, 0)


def test_one_wrong_element_and_another_shape_are_faults():
    values = np.random.default_rng(0).standard_normal(1000)
    right, off = [Expected("y", [whole(values)], 1e-4)], values.copy()
    off[7] += 2e-3
    assert float32_fault([[whole(values.astype("f4"))]], right) is None
    assert "y has an element" in float32_fault([[whole(off)]], right)
    assert misfit([[whole(values[None])]], right) == "y is 1x1000 instead of 1000"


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
    pair = [[Output(noisy.shape, noisy)]], [Expected("logits", [Output(right.shape, right)], 0)]
    assert measure_agreement(*pair, 1, False).error < 0.05
    assert measure_agreement(*centred(*pair), 1, False).error > 0.5
