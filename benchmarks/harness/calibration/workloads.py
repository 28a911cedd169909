"""The calibration's workloads, for dlbench and for its peers. They import nothing from either.

A call repeats one operation, so that 33 repeats against 32 is a known difference.
"""

import os

KINDS = ("matmul", "conv", "step")
REPEATS = {"base": 32, "same": 32, "plus3": 33, "plus10": 35}


def operation(kind, size=0):
    if kind == "matmul":
        import numpy as np

        a, b, out = np.random.default_rng(0).standard_normal((3, *[128 + 16 * size] * 2), "f4")
        return lambda: np.matmul(a, b, out=out)
    import torch

    torch.manual_seed(0)
    if kind == "conv":
        x, w = torch.randn(2, 16 + 4 * size, 16, 16), torch.randn(16, 16 + 4 * size, 3, 3)
        return lambda: torch.conv2d(x, w, padding=1)
    width = 64 + 16 * size
    weights = [torch.randn(width, units).mul_(0.1).requires_grad_() for units in (width, 10)]
    x, y = torch.randn(32, width), torch.randint(10, (32,))

    def step():
        loss = torch.nn.functional.cross_entropy((x @ weights[0]).relu() @ weights[1], y)
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            torch._foreach_add_(weights, gradients, alpha=-1e-6)

    return step


def repeated(kind, repeats, size=0):
    once = operation(kind, size)

    def call():
        for _ in range(repeats):
            once()

    return call


def benchmark(case):
    if case.label in REPEATS:
        return repeated(case.kind, REPEATS[case.label])
    # One of the gate's cases. 23 repeats against 20 is 15%.
    size, kind = divmod(case.number, len(KINDS))
    return repeated(KINDS[kind], 23 if os.environ.get("SLOWED") == str(case.number) else 20, size)
