"""Paddle's routes. paddle.grad supplies the backward pass."""

from typing import Sequence

import paddle
from paddle.nn import functional

from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.layouts import as_images, fits_cudnn, reshaped
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.settings import KernelJob, WorkerSetup


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    flags = spec.transpose_a, spec.transpose_b
    return Route("paddle.matmul", lambda a, b: paddle.matmul(a, b, *flags))


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    options = (*map(list, (spec.stride, spec.pad, spec.dilation)), spec.groups, spec.layout.upper())
    return Route("conv2d", lambda x, w: functional.conv2d(x, w, None, *options))


def normalise(
    x: Tensor, operands: Sequence[Tensor], training: bool, layout: str = "NCHW"
) -> Tensor:
    gamma, beta, mean, variance = operands
    return functional.batch_norm(x, mean, variance, gamma, beta, training, KEEP, EPSILON, layout)


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    before, channels, after = spec.folded
    shape, layout = (
        ((before, 1, 1, channels), "NHWC") if after == 1 else ((*spec.folded, 1), "NCHW")
    )
    kernel = ""
    if setup.gpu is not None:
        shape, layout = as_images(spec)
        kernel = ", by cuDNN" + (" on an NCHW copy" if layout == "NHWC" and spec.training else "")
        kernel += " but for the gradients" if job.backward and not spec.training else ""
        if not fits_cudnn(shape[0], spec.training):  # Paddle sees that only below four dimensions.
            shape, kernel = spec.folded, ", without cuDNN"
    return Route(
        f"batch_norm on an {layout} view" + kernel * (job.execution != "compiled"),
        lambda x, *operands: normalise(x, operands, spec.training, layout),
        reshaped(shape),
        reshaped(spec.shape),
        wide=PER_CHANNEL,
    )


def recur(operator: str, x: Tensor, weights: Sequence[Tensor], training: bool) -> Tensor:
    """The operator behind paddle.nn.LSTM. The weights are all matrices, and then all biases."""
    depth, hidden = len(weights) // 4, weights[1].shape[1]
    state = [paddle.zeros([depth, x.shape[1], hidden], x.dtype)] * (2 if operator == "lstm" else 1)
    options = (0.0, False, x.shape[2], hidden, depth, operator.upper(), 0, not training)
    return paddle._C_ops.rnn(x, state, list(weights), None, paddle.zeros([0], "uint8"), *options)[0]


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route(
        "the fused rnn", lambda x, *weights: recur(spec.operator, x, weights, job.backward)
    )
