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
    m, n, k = spec.shape
    # `dot` goes to OpenBLAS and FullyConnected to oneDNN, which is up to five times faster on
    # narrow shapes. It wants b transposed, which pays while b is small beside the product.
    onednn = setup.gpu is None and setup.vendor_kernels and job.dtype == "float32"
    if onednn and not spec.transpose_a and (spec.transpose_b or (m >= 256 and n * k <= 2**16)):

        def dense(ops: Any, a: Tensor, b: Tensor) -> Tensor:
            weight = b if spec.transpose_b else ops.transpose(b)
            return ops.FullyConnected(a, weight, no_bias=True, num_hidden=n)

        copy = "" if spec.transpose_b else " after a transposing copy of b"
        return Route("FullyConnected" + copy, dense, execution="graph")

    def forward(ops: Any, a: Tensor, b: Tensor) -> Tensor:
        return ops.dot(a, b, transpose_a=spec.transpose_a, transpose_b=spec.transpose_b)

    return Route("dot", forward, execution="graph")
