"""TensorFlow's routes. GradientTape supplies the backward pass.

A single op is fastest called eagerly, since entering a graph costs about 0.2 ms. Raw ops skip
the argument checks of their Python wrappers.
"""

import tensorflow as tf

from dlbench.frameworks.backend import Route, Tensor
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import Job, Setup


def gemm(spec: Gemm, job: Job, setup: Setup) -> Route:
    matmul, transpose_a, transpose_b = tf.raw_ops.MatMul, spec.transpose_a, spec.transpose_b

    def forward(a: Tensor, b: Tensor) -> Tensor:
        return matmul(a=a, b=b, transpose_a=transpose_a, transpose_b=transpose_b)

    return Route("tf.raw_ops.MatMul", forward, execution="graph" if job.backward else "eager")
