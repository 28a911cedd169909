"""A benchmark file in which the contestant `slower` does 1% more of the same work."""

import numpy as np


def matmul():
    a, b, out = np.random.default_rng(0).standard_normal((3, 64, 64), "f4")
    return lambda: np.matmul(a, b, out=out)


def linear():
    import torch

    x, w = torch.ones(32, 64), torch.ones(64, 64)
    return lambda: torch.nn.functional.linear(x, w)


def python():
    def once():
        total = 0
        for number in range(150):
            total += number * number % 7
        return total

    return once


def small():
    """Its time moves by a quarter with the alignment of its arrays."""
    x = np.ones(8192, "f4")
    return lambda: x + x


def benchmark(case):
    once, repeats = globals()[case.work](), 101 if case.label == "slower" else 100

    def call():
        for _ in range(repeats):
            once()

    return call
