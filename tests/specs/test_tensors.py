import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dlbench.specs.tensors import Values, select, volume


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 13), st.data())
def test_a_selection_equals_that_of_the_whole_tensor(shape, length, data):
    values = Values(np.arange(min(length, volume(shape)), dtype=np.float32), tuple(shape))
    selection = [
        data.draw(st.none() | st.lists(st.integers(0, size - 1), min_size=1).map(np.array))
        for size in shape
    ]
    np.testing.assert_array_equal(values.expand(), np.resize(values.pool, shape))
    np.testing.assert_array_equal(values.take(*selection), select(values.expand(), selection))
