"""The calibration's workloads, for dlbench and for its peers. They import nothing from either.

A call repeats one operation, so that 33 repeats against 32 is a known difference.
"""

import os

import numpy as np

KINDS = ("matmul", "conv", "step")
REPEATS = {"base": 32, "same": 32, "plus3": 33, "plus10": 35}


def matmul(random, size):
    a, b, out = random.standard_normal((3, *[128 + 8 * size] * 2), "f4")
    return lambda: np.matmul(a, b, out=out)


def conv(random, size):
    import torch

    shapes = [(2, 16, 16, 16), (16, 16, 3, 3)]
    x, w = (torch.from_numpy(random.standard_normal(shape, "f4")) for shape in shapes)
    return lambda: torch.conv2d(x, w, padding=1)


def step(random, size):
    """SGD on a classifier with one hidden layer."""
    width = 64 + 8 * size
    first, last = (0.1 * random.standard_normal((width, units), "f4") for units in (width, 10))
    x, y = random.standard_normal((32, width), "f4"), np.eye(10, dtype="f4")[np.arange(32) % 10]

    def once():
        hidden = np.maximum(x @ first, 0)
        odds = np.exp(hidden @ last)
        error = 1e-8 * (odds / odds.sum(1, keepdims=True) - y)
        np.subtract(first, x.T @ (error @ last.T * (hidden > 0)), out=first)
        np.subtract(last, hidden.T @ error, out=last)

    return once


def repeated(kind, repeats, size=0):
    once = globals()[kind](np.random.default_rng(0), size)

    def call():
        for _ in range(repeats):
            once()

    return call


def benchmark(case):
    if case.label in REPEATS:
        return repeated(case.kind, REPEATS[case.label])
    # One of the gate's cases. 23 repeats against 20 is 15%.
    size, odd = divmod(case.number, 2)
    repeats = 23 if os.environ.get("SLOWED") == str(case.number) else 20
    return repeated("step" if odd else "matmul", repeats, size)
