import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.engine.contestants import Request, parse_requests
from dlbench.errors import InputError


def test_labels_names_and_places():
    assert parse_requests(["old=mxnet@1.7.0.post2, mxnet@1.9.1", "PyTorch@/a=b@c/python"]) == [
        Request("old", "mxnet", "1.7.0.post2"),
        Request("mxnet@1.9.1", "mxnet", "1.9.1"),
        Request("torch", "torch", "/a=b@c/python"),
    ]


@pytest.mark.parametrize("text", ["", "=torch", "torch@", "torch,torch", "a\x1b=torch", "toch"])
def test_a_malformed_list_is_refused(text):
    with pytest.raises(InputError):
        parse_requests([text])


@given(st.lists(st.sampled_from(["torch", "numpy", "=", "@", ",", " ", "1.0", "/p"])).map("".join))
def test_any_text_gives_distinct_labels_or_an_input_error(text):
    with contextlib.suppress(InputError):
        labels = [request.label for request in parse_requests([text])]
        assert all(labels)
        assert len(set(labels)) == len(labels)
