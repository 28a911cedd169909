"""MXNet's routes. `forward` first takes the operator namespace, mx.sym or mx.nd.

A bound graph is the default: it plans its memory once, and has the least Python in each call.
"""

from typing import Any, List, Optional, Sequence

import mxnet as mx
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Route, Tensor
from dlbench.frameworks.layouts import (
    SeparateTensors,
    fits_cudnn,
    flat_rnn_weights,
    rearrange,
    split_rnn_gradients,
)
from dlbench.frameworks.threadpools import loaded_pools
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.add import Add
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.bias import Bias
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.embedding import Embedding
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.loss import Loss
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.sgd import LR, MOMENTUM, Sgd
from dlbench.specs.settings import KernelJob, WorkerSetup

_WITH_AVX2 = ("Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids")


def _has_avx512() -> bool:
    with open("/proc/cpuinfo") as info:
        return "avx512f" in info.read()


def _dense_pays(spec: Gemm, blas_kernels: Optional[str], has_avx512: bool) -> bool:
    """Whether oneDNN's FullyConnected, with any transposing copies, beats OpenBLAS's `dot`."""
    m, n, k = spec.sizes
    # On a processor that OpenBLAS does not know, it falls back to one of several SSE kernels.
    if blas_kernels not in (None, *_WITH_AVX2):
        return True
    if has_avx512 and blas_kernels in ("Haswell", "Zen") and m >= 256:  # At half the width.
        return n >= 512 or not spec.transpose_a
    # oneDNN is up to five times faster on narrow shapes, where b is small beside the product.
    return not spec.transpose_a and (spec.transpose_b or (m >= 256 and n * k <= 2**16))


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    if job.dtype == "float16" and setup.gpu is None:
        raise Unsupported("MXNet multiplies float16 on the GPU only")
    n = spec.sizes[1]
    onednn = setup.gpu is None and setup.vendor_kernels and job.dtype == "float32"
    blas = next((pool.kernels for pool in loaded_pools() if pool.kernels), None)
    if onednn and _dense_pays(spec, blas, _has_avx512()):

        def dense(ops: Any, a: Tensor, b: Tensor) -> Tensor:
            weight = b if spec.transpose_b else ops.transpose(b)
            rows = ops.transpose(a) if spec.transpose_a else a
            return ops.FullyConnected(rows, weight, no_bias=True, num_hidden=n)

        copied = " and ".join(
            name for name, copy in zip("ab", (spec.transpose_a, not spec.transpose_b)) if copy
        )
        copy = f" after a transposing copy of {copied}" if copied else ""
        return Route("FullyConnected" + copy, dense, execution="graph")

    def forward(ops: Any, a: Tensor, b: Tensor) -> Tensor:
        return ops.dot(a, b, transpose_a=spec.transpose_a, transpose_b=spec.transpose_b)

    return Route("dot", forward, execution="graph")


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    if job.dtype == "float16" and setup.gpu is None:
        raise Unsupported("MXNet convolves float16 on the GPU only")
    # Only cuDNN takes NHWC.
    native = spec.layout == "nchw" or (setup.gpu is not None and setup.vendor_kernels)
    options = {
        "kernel": spec.filters[1:],
        "num_filter": spec.filters[0],
        "stride": spec.stride,
        "pad": spec.pad,
        "dilate": spec.dilation,
        "num_group": spec.groups,
        "no_bias": True,
        "layout": spec.layout.upper() if native else "NCHW",
        "cudnn_off": not setup.vendor_kernels,
    }

    def forward(ops: Any, x: Tensor, w: Tensor) -> Tensor:
        if native:
            return ops.Convolution(x, w, **options)
        y = ops.Convolution(ops.transpose(x, (0, 3, 1, 2)), w, **options)
        return ops.transpose(y, spec.order)

    if not native:
        return Route("Convolution between transposing copies", forward, execution="graph")
    pack = rearrange({"w": lambda array: array.transpose(spec.order)})
    unpack = rearrange({"w": lambda array: array.transpose(np.argsort(spec.order))})
    route = Route("Convolution", forward, pack, unpack, execution="graph")
    if setup.gpu is not None or not setup.vendor_kernels or job.dtype != "float32":
        return route
    # oneDNN leaves its outputs in a blocked layout until something reads them, off the clock.
    if job.backward or job.in_model:
        return route._replace(name="Convolution with outputs left in oneDNN's layout")

    def reordered(ops: Any, x: Tensor, w: Tensor) -> Tensor:
        return ops.transpose(forward(ops, x, w), spec.order)  # One copy; reshape makes two.

    return route._replace(name="Convolution and a reordering copy to NCHW", forward=reordered)


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    # MXNet takes all that precedes the axis as the batch, and does not know cuDNN's limit.
    fits = setup.gpu is None or fits_cudnn(spec.folded[0], spec.training)
    options = {
        "axis": spec.axis % len(spec.shape),
        "eps": EPSILON,
        "momentum": KEEP,
        "fix_gamma": False,
        # A forward pass in inference uses them anyway, and cuDNN refuses the flag.
        "use_global_stats": job.backward and not spec.training,
        "cudnn_off": not (setup.vendor_kernels and fits),
    }

    def forward(ops: Any, *tensors: Tensor) -> Tensor:
        return ops.BatchNorm(*tensors, **options)

    def updating(ops: Any, *tensors: Tensor) -> List[Tensor]:
        y, mean, inverse = ops.BatchNorm(*tensors, output_mean_var=True, **options)
        batch = (mean, 1 / ops.square(inverse) - EPSILON)
        return [y, *(KEEP * old + (1 - KEEP) * new for old, new in zip(tensors[3:], batch))]

    route = Route("BatchNorm", forward, execution="graph", wide=PER_CHANNEL, training=spec.training)
    any_axis = [int(part) for part in mx.__version__.split(".")[:2]] >= [1, 8]
    usual = options["axis"] == 1 and len(spec.shape) <= 4
    cudnn = setup.gpu is not None and setup.vendor_kernels and fits and (any_axis or usual)
    if setup.gpu is not None:
        used = cudnn and not options["use_global_stats"]
        route = route._replace(name="BatchNorm, " + ("by cuDNN" if used else "without cuDNN"))
    if job.backward or cudnn or not spec.training:
        return route
    # Apart from cuDNN's, MXNet's kernels update the running statistics in the backward pass.
    name = route.name + ", then an update of the running statistics"
    return route._replace(name=name, forward=updating, returns=("mean", "variance"))


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    if setup.gpu is None and job.dtype != "float32":
        raise Unsupported("MXNet's RNN operator takes only float32 on the CPU")
    if setup.gpu is not None and not setup.vendor_kernels:
        raise Unsupported("MXNet has no GPU RNN apart from cuDNN's")
    states = ("h", "c") if spec.cell == "lstm" else ("h",)

    def pack(arrays: Arrays) -> Arrays:
        zeros = np.zeros((1, spec.batch_size, spec.hidden), np.float32)
        return {**flat_rnn_weights(arrays), **dict.fromkeys(states, zeros)}

    def forward(ops: Any, *tensors: Tensor) -> Tensor:
        return ops.RNN(*tensors, state_size=spec.hidden, num_layers=1, mode=spec.operator)

    return Route("RNN (fused)", forward, pack, split_rnn_gradients(spec), execution="graph")


def activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(ops: Any, x: Tensor) -> Tensor:
        return ops.Activation(x, act_type=spec.function)

    return Route("Activation", forward, execution="graph")


def add(spec: Add, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route("elemwise_add", lambda ops, a, b: ops.elemwise_add(a, b), execution="graph")


def bias(spec: Bias, job: KernelJob, setup: WorkerSetup) -> Route:
    pack = rearrange({"b": lambda array: array.reshape(spec.spread_shape)})
    unpack = rearrange({"b": np.ravel})
    return Route("broadcast_add", lambda ops, x, b: ops.broadcast_add(x, b), pack, unpack, "graph")


def pool(spec: Pool, job: KernelJob, setup: WorkerSetup) -> Route:
    sizes = {"kernel": spec.window, "stride": spec.stride, "pad": spec.pad}
    window = {name: (size, size) for name, size in sizes.items()}
    options = {
        **({"global_pool": True} if spec.function == "global" else window),
        "pool_type": "max" if spec.function == "max" else "avg",
        "layout": spec.layout.upper(),
        "cudnn_off": not setup.vendor_kernels,
    }
    return Route("Pooling", lambda ops, x: ops.Pooling(x, **options), execution="graph")


def cross_entropy(ops: Any, logits: Tensor, labels: Tensor, divisor: int = 1) -> Tensor:
    return ops.sum(ops.pick(ops.log_softmax(logits), labels)) / -divisor


def loss(spec: Loss, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route("log_softmax and pick", cross_entropy, execution="graph")


def embedding(spec: Embedding, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(ops: Any, x: Tensor, w: Tensor) -> Tensor:
        return ops.Embedding(x, w, spec.vocabulary, spec.features, job.storage)

    return Route("Embedding", forward, execution="graph")


def norm_of(gradients: Sequence[Tensor]) -> float:
    vectors = [gradient.reshape(-1) for gradient in gradients]
    return float(mx.nd.add_n(*[mx.nd.dot(part, part) for part in vectors]).asscalar() ** 0.5)


def descend(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    velocities: Sequence[Tensor],
    momentum: float,
    **settings: float,
) -> None:
    """A tensor at a time. On the CPU, the operators for several are half as fast."""
    for weight, gradient, velocity in zip(weights, gradients, velocities):
        mx.nd.sgd_mom_update(weight, gradient, velocity, out=weight, momentum=momentum, **settings)
    for weight, gradient in zip([] if velocities else weights, gradients):
        mx.nd.sgd_update(weight, gradient, out=weight, **settings)


def sgd(spec: Sgd, job: KernelJob, setup: WorkerSetup) -> Route:
    if job.execution == "graph":
        raise Unsupported("MXNet's optimiser runs outside its graph")
    if job.dtype == "float64" and spec.clip_norm:
        raise Unsupported("MXNet holds the clipping factor as a float32")
    apart, limit = SeparateTensors(spec), spec.clip_norm

    def forward(ops: Any, *tensors: Tensor) -> Tensor:
        weights, gradients, velocities = apart.roles(tensors)
        scale = limit / max(norm_of(gradients), limit) if limit else 1.0
        descend(weights, gradients, velocities, MOMENTUM, lr=LR, rescale_grad=scale)
        return weights[0]

    # Its velocity is the weights' change itself.
    scaled, unscaled = rearrange({"v": lambda v: v * -LR}), rearrange({"v": lambda v: v / -LR})
    return Route(
        "sgd_mom_update" if spec.has_momentum else "sgd_update",
        forward,
        lambda arrays: apart.pack(scaled(arrays)),
        lambda arrays: unscaled(apart.unpack(arrays)),
        updated=apart.names,
    )
