"""MXNet's routes. `forward` first takes the operator namespace, mx.sym or mx.nd.

A bound graph is the default: it plans its memory once, and has the least Python in each call.
"""

from typing import Any

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Route, Tensor
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import Job, Setup


def gemm(spec: Gemm, job: Job, setup: Setup) -> Route:
    if job.dtype == "float16" and setup.gpu is None:
        raise Unsupported("MXNet multiplies float16 on the GPU only")

    def forward(ops: Any, a: Tensor, b: Tensor) -> Tensor:
        return ops.dot(a, b, transpose_a=spec.transpose_a, transpose_b=spec.transpose_b)

    return Route("mxnet dot", forward, execution="graph")
