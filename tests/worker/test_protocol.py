import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dlbench.worker import protocol


@given(st.text(), st.dictionaries(st.text(), arrays("f4", array_shapes(min_side=0)), max_size=3))
def test_a_message_and_its_tensors_survive(reason, tensors):
    frame = protocol.encode(protocol.Failed("crash", reason), tensors)
    assert protocol.LENGTH.unpack_from(frame)[0] == len(frame) - protocol.LENGTH.size
    message, received = protocol.decode(frame[protocol.LENGTH.size :])
    assert message == protocol.Failed("crash", reason)
    np.testing.assert_equal(received, tensors)


def test_nothing_is_pickled():
    with pytest.raises(ValueError, match="pickle"):
        protocol.encode(protocol.Done(), {"x": np.array([object()])})
