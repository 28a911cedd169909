"""Two ways to the squared distances between points. A contestant's label chooses one."""

import numpy as np


def points(case):
    return np.random.default_rng(case.seed).standard_normal((200, 32), "float32")


def by_broadcasting(x):
    return np.square(x[:, None] - x).sum(2)


def by_matmul(x):
    lengths = np.square(x).sum(1)
    return lengths[:, None] + lengths - 2 * x @ x.T


def benchmark(case):
    x = points(case)  # Set-up is not timed.
    function = by_matmul if case.label == "matmul" else by_broadcasting
    return lambda: function(x)


def expected(case):
    return by_broadcasting(points(case).astype("float64"))
