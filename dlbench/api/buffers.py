"""Finds the memory that two callables' results share, and empties it for a moment."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from dlbench.checking.walk import parts_of

_DEEPEST = 4


def _buffers(value: Any, depth: int = 0) -> Iterator[tuple[Any, int, int]]:
    """NumPy's, CuPy's and PyTorch's dense arrays, each with its address and its bytes."""
    if isinstance(value, np.ndarray):
        yield value, value.ctypes.data, value.nbytes
    elif hasattr(value, "get") and hasattr(value, "__cuda_array_interface__"):
        yield value, value.__cuda_array_interface__["data"][0], value.nbytes
    elif hasattr(value, "data_ptr"):
        with contextlib.suppress(RuntimeError):  # It has no storage of its own.
            yield value.detach(), value.data_ptr(), value.numel() * value.element_size()
    elif depth < _DEEPEST:
        for _, item in parts_of(value) or parts_of(getattr(value, "__dict__", None)) or ():
            yield from _buffers(item, depth + 1)


def shared_buffers(one: object, other: object) -> list[Any]:
    """Finds the buffers of `one` that are in the same place in `other`."""
    return [
        buffer
        for (buffer, start, size), (_, theirs, their_size) in zip(
            _buffers(one), _buffers(other), strict=False
        )
        if max(start, theirs) < min(start + size, theirs + their_size)
    ]


@contextlib.contextmanager
def wiped(buffers: list[Any]) -> Iterator[None]:
    """Fills the buffers with zeros for a while, which is harmless if one is an input too."""
    with contextlib.ExitStack() as restoring:
        for buffer in buffers:
            saved = buffer.clone() if hasattr(buffer, "clone") else buffer.copy()
            buffer[...] = 0 if saved.any() else 1
            restoring.callback(buffer.__setitem__, ..., saved)
        yield
