import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.specs.options import Option, choice, dimensions, integer, spell

SHAPE = Option("shape", "MxNxK", dimensions("MxNxK", 3), "", "")
shapes = st.tuples(*[st.integers(1, 10**9)] * 3)


@given(st.lists(shapes, min_size=1, unique=True), st.sampled_from(["x", "X", "×", " x "]))
def test_shapes_come_back_as_they_were_spelled(values, separator):
    assert SHAPE.sweep(", ".join(spell(v).replace("x", separator) for v in values)) == values


@given(st.text() | st.text("0123456789x,-. "))
def test_any_text_gives_positive_sizes_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert all(len(shape) == 3 and min(shape) >= 1 for shape in SHAPE.sweep(text))


@pytest.mark.parametrize("text", ["1_0", "1.0", "٣", "", "9" * 5000])
def test_only_plain_integers_are_taken(text):
    with pytest.raises(ValueError, match=r"whole number|too large"):
        integer()(text)


def test_a_near_miss_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean forward"):
        choice("forward", "backward")("foward")
