"""Theano's routes. theano.grad supplies the backward pass."""

from typing import List, Sequence

import numpy as np

from dlbench.frameworks._symbolic.kernels import Kernels
from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.layouts import reshaped
from dlbench.frameworks.theano.backend import theano  # type: ignore[attr-defined]
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.settings import KernelJob, WorkerSetup

nnet = theano.tensor.nnet
KERNELS = Kernels(theano.tensor, nnet.sigmoid, lambda *given: theano.scan(*given)[0])
gemm, rnn = KERNELS.gemm, KERNELS.rnn
# Theano refuses an epsilon below 1e-5, which is where float32 rounds it to.
_EPSILON32 = np.nextafter(np.float32(EPSILON), np.float32(1))


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    def nchw(x: Tensor, w: Tensor) -> Tensor:
        options = {
            "filter_flip": False,
            "filter_dilation": spec.dilation,
            "num_groups": spec.groups,
        }
        return nnet.conv2d(x, w, border_mode=spec.pad, subsample=spec.stride, **options)

    def nhwc(x: Tensor, w: Tensor) -> Tensor:
        y = nchw(x.dimshuffle(0, 3, 1, 2), w).dimshuffle(spec.order)
        return theano.tensor.extra_ops.cpu_contiguous(y)

    if spec.layout == "nchw":
        return Route("conv2d", nchw, execution="compiled")
    return Route("conv2d between transposing copies", nhwc, execution="compiled")


def normalise(x: Tensor, operands: Sequence[Tensor], training: bool) -> List[Tensor]:
    """Applies BatchNorm on axis 1, and gives y and, in training, the running statistics."""
    axes, epsilon = (0, *range(2, x.ndim)), _EPSILON32 if x.dtype == "float32" else EPSILON
    gamma, beta, *running = (item.dimshuffle("x", 0, *["x"] * (x.ndim - 2)) for item in operands)
    if not training:
        return [nnet.bn.batch_normalization_test(x, gamma, beta, *running, axes, epsilon)]
    y, _, _, *after = nnet.bn.batch_normalization_train(
        x, gamma, beta, axes, epsilon, 1 - KEEP, *running
    )
    return [y, *(item.dimshuffle(1) for item in after)]


def remark(dtype: str) -> str:
    return ", epsilon 1.0000001e-5" if dtype == "float32" else ""


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route(
        "batch_normalization on a view" + remark(job.dtype),
        lambda x, *operands: normalise(x, operands, spec.training),
        reshaped(spec.folded),
        reshaped(spec.shape),
        "compiled",
        returns=("mean", "variance"),
    )
