import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.specs.sizes import parse_size, spell_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1", 1),
        ("7 B", 7),
        ("1kib", 1024),
        ("10MB", 10**7),
        ("2.5GiB", 5 << 29),
        ("4Mi - 1", 2**22 - 1),
    ],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size


@given(st.integers(1, 2**13), st.integers(0, 40))
def test_a_spelled_size_parses_back(number, shift):
    assert parse_size(spell_size(number << shift)) == number << shift


@given(st.text("0123456789.+- kKMGiBe", max_size=8))
def test_any_text_is_a_positive_size_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert parse_size(text) >= 1
