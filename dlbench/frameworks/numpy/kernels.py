"""NumPy's routes. With a backward pass, `forward` also takes dy and returns y and the gradients."""

import functools
from typing import Tuple

import numpy as np

from dlbench.frameworks.backend import Route
from dlbench.frameworks.layouts import gemm_views
from dlbench.frameworks.numpy.backend import aligned
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import Job, Setup

Results = Tuple[np.ndarray, ...]


def gemm(spec: Gemm, job: Job, setup: Setup) -> Route:
    m, n, k = spec.shape
    dtype = "float32" if job.storage == "bfloat16" else job.storage  # Refused on placement.
    y = aligned((m, n), dtype)
    views = gemm_views(spec)
    if not job.backward:
        return Route("numpy.matmul", functools.partial(np.matmul, out=y), views, views)
    da = aligned((k, m), dtype).T if spec.transpose_a else aligned((m, k), dtype)
    db = aligned((n, k), dtype).T if spec.transpose_b else aligned((k, n), dtype)

    def both(a: np.ndarray, b: np.ndarray, dy: np.ndarray) -> Results:
        return np.matmul(a, b, out=y), np.matmul(dy, b.T, out=da), np.matmul(a.T, dy, out=db)

    return Route("numpy.matmul", both, views, views)
