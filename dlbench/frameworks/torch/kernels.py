"""PyTorch's routes. Autograd supplies the backward pass."""

import numpy as np
import torch

from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.layouts import (
    gemm_views,
    rearrange,
    reshaped,
)
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import WEIGHTS, Rnn
from dlbench.specs.settings import Job, Setup


def gemm(spec: Gemm, job: Job, setup: Setup) -> Route:
    views = gemm_views(spec)
    return Route("torch.mm", torch.mm, views, views, takes_out=True)


def conv(spec: Conv, job: Job, setup: Setup) -> Route:
    options = (None, spec.stride, spec.pad, spec.dilation, spec.groups)
    if spec.layout == "nchw":
        return Route("torch.conv2d", lambda x, w: torch.conv2d(x, w, *options))

    def forward(x: Tensor, w: Tensor) -> Tensor:
        # Free when the kernel kept the format; otherwise part of what the case asks for.
        return torch.conv2d(x, w, *options).contiguous(memory_format=torch.channels_last)

    def as_nchw(array: np.ndarray) -> np.ndarray:
        return array.transpose(0, 3, 1, 2)

    def filters(array: np.ndarray) -> np.ndarray:
        return as_nchw(np.ascontiguousarray(array.transpose(spec.order)))

    pack = rearrange({"x": as_nchw, "y": as_nchw, "w": filters})
    unpack = rearrange(dict.fromkeys("xy", lambda array: array.transpose(spec.order)))
    return Route("torch.conv2d, channels last", forward, pack, unpack)


def batchnorm(spec: BatchNorm, job: Job, setup: Setup) -> Route:
    before, channels, after = spec.folded
    options = (spec.training, 1 - KEEP, EPSILON, setup.vendor_kernels)

    def viewed(*tensors: Tensor) -> Tensor:
        return torch.batch_norm(*tensors, *options)

    def moved(x: Tensor, *rest: Tensor) -> Tensor:
        y = torch.batch_norm(x.transpose(1, 2).reshape(-1, channels), *rest, *options)
        return y.view(before, after, channels).transpose(1, 2).contiguous()

    as_it_is = spec.axis % len(spec.shape) == 1
    pack = reshaped((before, channels) if after == 1 else spec.folded)
    route = Route(
        "torch.batch_norm on a view", viewed, pack, reshaped(spec.shape), wide=PER_CHANNEL
    )
    # The CPU kernel vectorises along the last axis, and crawls if that holds only a few values.
    if setup.gpu is None and 1 < after < 16:
        return route._replace(name="torch.batch_norm between transposing copies", forward=moved)
    return route._replace(name="torch.batch_norm", pack=dict) if as_it_is else route


def rnn(spec: Rnn, job: Job, setup: Setup) -> Route:
    layer, dtype = getattr(torch, spec.operator), getattr(torch, job.storage)
    zeros = torch.zeros(1, spec.batch_size, spec.hidden, dtype=dtype, device=setup.device)
    state = (zeros, zeros) if spec.cell == "lstm" else zeros
    # Biases, one layer, no dropout, training or not, one direction, time first.
    options = (True, 1, 0.0, job.backward, False, False)

    def forward(x: Tensor, *weights: Tensor) -> Tensor:
        if job.backward:
            return layer(x, state, weights, *options)[0]
        with torch.no_grad():  # oneDNN's LSTM keeps what a backward pass needs unless this is set.
            return layer(x, state, weights, *options)[0]

    # cuDNN would otherwise copy the weights into one buffer on every call.
    return Route(f"torch.{spec.operator}", forward, adjacent=WEIGHTS)
