"""NumPy's routes. With a backward pass, `forward` also takes dy and returns y and the gradients."""

import functools
from typing import Any, Callable, Optional, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Route
from dlbench.frameworks.layouts import (
    gemm_views,
    reshaped,
)
from dlbench.frameworks.numpy import transformer
from dlbench.frameworks.numpy.backend import aligned
from dlbench.frameworks.numpy.recurrent import RecurrentLayer
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.softmax import Softmax
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.specs.tensors import volume

Results = Tuple[np.ndarray, ...]
_BLOCK = 2**15  # Elements.


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    dtype = _dtype(job)
    y = aligned(spec.output_shape(), dtype)
    views = gemm_views(spec)
    if not job.backward:
        return Route("numpy.matmul", functools.partial(np.matmul, out=y), views, views)
    da, db = views(
        {name: aligned(tensor.shape, dtype) for name, tensor in spec.inputs().items()}
    ).values()

    def both(a: np.ndarray, b: np.ndarray, dy: np.ndarray) -> Results:
        np.matmul(a, b, out=y)
        np.matmul(dy, b.swapaxes(-1, -2), out=da)
        np.matmul(a.swapaxes(-1, -2), dy, out=db)
        return y, da, db

    return Route("numpy.matmul", both, views, views)


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    (n, c, height, width), (k, r, s), (p, q) = spec.input, spec.filters, spec.output_size
    groups, (top, left), to_nchw = spec.groups, spec.pad, np.argsort(spec.order)
    dtype, taps = _dtype(job), list(spec.taps())
    pointwise = (r, s, *spec.stride, top, left) == (1, 1, 1, 1, 0, 0)
    # One image at a time, so that its patches are still in the cache when they are multiplied.
    padded = np.zeros((c, height + sum(spec.sides[0]), width + sum(spec.sides[1])), dtype)
    inside = (slice(None), slice(top, top + height), slice(left, left + width))
    steps = [
        size * step
        for by in (spec.dilation, spec.stride)
        for size, step in zip(padded.strides[1:], by)
    ]
    windows = np.lib.stride_tricks.as_strided(padded, (c, r, s, p, q), (padded.strides[0], *steps))
    columns, y, dx = (aligned(shape, dtype) for shape in (windows.shape, (n, k, p, q), spec.input))

    def stored(nchw: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(nchw.transpose(spec.order))

    def forward(x: np.ndarray, w: np.ndarray, dy: Optional[np.ndarray] = None) -> Any:
        filters = w.reshape(groups, k // groups, -1)
        dw = None if dy is None else np.zeros(filters.shape, np.promote_types(dtype, np.float32))
        for index, image in enumerate(x.transpose(to_nchw)):
            if not pointwise:
                padded[inside] = image
                columns[...] = windows
            patches = (image if pointwise else columns).reshape(groups, -1, p * q)
            np.matmul(filters, patches, out=y[index].reshape(groups, -1, p * q))
            if dy is not None:
                dy_block = dy.transpose(to_nchw)[index].reshape(groups, -1, p * q)
                dw += dy_block @ patches.swapaxes(1, 2)
                spread = (filters.swapaxes(1, 2) @ dy_block).reshape(columns.shape)
                summed = np.zeros_like(padded)
                for i, j, rows, across in taps:
                    summed[:, rows, across] += spread[:, i, j]
                dx[index] = summed[inside]
        return stored(y) if dw is None else (stored(y), stored(dx), dw.reshape(w.shape))

    copies = [] if pointwise else ["after an im2col copy"]
    copies += ["with a transposing copy"] if spec.layout == "nhwc" else []
    return Route(" ".join(["numpy.matmul", *copies]), forward)


batched_gemm, unevenly_padded_conv = gemm, conv


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    before, _, after = spec.folded
    count, dtype = before * after, _dtype(job)
    wide = np.promote_types(dtype, np.float32)
    y = aligned(spec.folded, wide)
    centred, dx = (aligned(spec.folded, wide) if job.backward else y for _ in range(2))

    def forward(x: np.ndarray, *rest: np.ndarray) -> Any:
        gamma, beta, mean, variance = rest[:4]
        centre = np.einsum("bca->c", x, dtype=wide) / count if spec.training else mean
        np.subtract(x, centre[:, None], out=centred)
        spread = np.einsum("bca,bca->c", centred, centred) / count if spec.training else variance
        if spec.training:
            mean += (1 - KEEP) * (centre - mean)
            variance += (1 - KEEP) * (spread - variance)
        inverse = 1 / np.sqrt(spread + EPSILON)
        scale = (gamma * inverse)[:, None]
        np.add(np.multiply(centred, scale, out=y), beta[:, None], out=y)
        if not job.backward:
            return y.astype(dtype, copy=False)
        dy = rest[4].astype(wide, copy=False)
        dbeta, dgamma = np.einsum("bca->c", dy), np.einsum("bca,bca->c", dy, centred) * inverse
        if spec.training:
            np.multiply(centred, (dgamma * inverse / count)[:, None], out=dx)
            dy = np.subtract(dy, np.add(dx, dbeta[:, None] / count, out=dx), out=dx)
        np.multiply(dy, scale, out=dx)
        return y.astype(dtype, copy=False), dx.astype(dtype, copy=False), dgamma, dbeta

    name = "numpy.einsum and ufuncs on a view"
    return Route(name, forward, reshaped(spec.folded), reshaped(spec.shape), wide=PER_CHANNEL)


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    layer = RecurrentLayer(spec, _dtype(job), job.backward)
    return Route("numpy.matmul in a loop over steps", layer.both if job.backward else layer.forward)


def _by_rows(
    name: str, spec: "Activation | Softmax | Norm", job: KernelJob, compute: Callable[..., Any]
) -> Route:
    """Makes a route of `compute(y, x, *weights)`, which fills y and returns its backward.

    It gets a few rows at a time, so that its many passes find them in the cache.
    """
    dtype = _dtype(job)
    width = 1 if isinstance(spec, Activation) else spec.shape[-1]
    folded, wide = (volume(spec.shape) // width, width), np.promote_types(dtype, np.float32)
    y, dx, step = aligned(folded, wide), aligned(folded, wide), max(1, _BLOCK // width)
    blocks = [slice(start, start + step) for start in range(0, len(y), step)]

    def forward(x: np.ndarray, *rest: np.ndarray) -> Any:
        x, *weights = (tensor.astype(wide, copy=False) for tensor in (x, *rest))
        dy = weights.pop() if job.backward else None
        sums = [np.zeros_like(weight) for weight in weights]
        for block in blocks:
            back = compute(y[block], x[block], *weights)
            if dy is not None:
                dx[block], *parts = back(dy[block])
                for whole, part in zip(sums, parts):
                    whole += part
        result = y.astype(dtype, copy=False)
        return result if dy is None else (result, dx.astype(dtype, copy=False), *sums)

    return Route(name + ", on blocks of rows", forward, reshaped(folded), reshaped(spec.shape))


def self_gated_activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    erf = "math.erfc" if job.dtype == "float64" else "a rational erf"
    name = f"ufuncs and {erf}" if spec.function == "gelu" else "ufuncs"
    return _by_rows(name, spec, job, functools.partial(transformer.self_gate, spec.function))


def softmax(spec: Softmax, job: KernelJob, setup: WorkerSetup) -> Route:
    return _by_rows("ufuncs", spec, job, transformer.softmax)


def norm(spec: Norm, job: KernelJob, setup: WorkerSetup) -> Route:
    return _by_rows("numpy.einsum and ufuncs", spec, job, transformer.normalise_rows)


def attention(spec: Attention, job: KernelJob, setup: WorkerSetup) -> Route:
    dtype = _dtype(job)
    wide, attend = np.promote_types(dtype, np.float32), transformer.Attender(spec, job.backward)

    def forward(*tensors: np.ndarray) -> Any:
        q, k, v, *dy = (tensor.astype(wide, copy=False) for tensor in tensors)
        y, back = attend(q, k, v)
        results = [tensor.astype(dtype, copy=False) for tensor in (y, *(back(*dy) if dy else ()))]
        return results if dy else results[0]

    return Route("numpy.matmul and ufuncs, on blocks of queries", forward)


def _dtype(job: KernelJob) -> "np.dtype[Any]":
    if job.dtype == "bfloat16":
        raise Unsupported("NumPy has no bfloat16")
    return np.dtype(job.storage)
