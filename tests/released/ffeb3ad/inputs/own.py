"""Its parameters have names that later became columns or options."""

import numpy as np


def benchmark(case):
    if case.kind == "missing":
        raise NotImplementedError("not written yet")
    assert (case.framework, case.label, case.seed) == ("numpy", "numpy", 0)
    assert (case.device, case.dtype, case.threads) == ("cpu", "float32", 1)
    values = np.arange(case.batch_size, dtype=case.dtype)
    return lambda: values.sum() + (case.kind == "wrong")


def expected(case):
    return np.float32(sum(range(case.batch_size)))
