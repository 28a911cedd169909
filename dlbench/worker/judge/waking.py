"""Brings processors up to speed.

After 20 ms without vector arithmetic, some do it a quarter slower for the next millisecond.
"""

import threading
import time

import numpy as np

_MATRIX = np.ones((64, 64), np.float32)  # Its square takes one thread, and frees the GIL.


def _spin(until_ns: int) -> None:
    while time.monotonic_ns() < until_ns:
        np.matmul(_MATRIX, _MATRIX)


def wake_processors(count: int, busy_ns: int) -> None:
    until_ns = time.monotonic_ns() + busy_ns
    others = [threading.Thread(target=_spin, args=[until_ns]) for _ in range(count - 1) if busy_ns]
    for thread in others:
        thread.start()
    _spin(until_ns)
    for thread in others:
        thread.join()
