"""CNTK's routes. The input's first axis is the batch."""

import math
from typing import Callable, List, Optional, Sequence, Tuple

import cntk
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.cells import Operators, advance, states_of
from dlbench.frameworks.layouts import rearrange, reshaped, transposed
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.options import Shape
from dlbench.specs.settings import KernelJob, WorkerSetup


def _route(name: str, job: KernelJob, forward: Callable[..., Tensor], steps: bool = False) -> Route:
    def with_input(shape: Shape, *weights: Tensor) -> Tuple[Tensor, Tensor]:
        variable = cntk.sequence.input_variable if steps else cntk.input_variable
        x = variable(shape[1 + steps :], np.dtype(job.dtype).type, needs_gradient=job.backward)
        return x, forward(x, *weights)

    return Route(name, with_input, execution="graph")


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    times, name = (
        (cntk.times_transpose, "times_transpose") if spec.transpose_b else (cntk.times, "times")
    )
    if not spec.transpose_a:
        return _route(name, job, times)
    route = _route(name + " after a transposing copy", job, lambda a, b: times(cntk.swapaxes(a), b))
    as_one_sample = rearrange(dict.fromkeys("ay", lambda array: array[None]))
    as_matrix = rearrange(dict.fromkeys("ay", lambda array: array[0]))
    return route._replace(pack=as_one_sample, unpack=as_matrix)


def pads_itself(taps: Shape, stride: Shape, pad: Shape) -> bool:
    return all(step == 1 and size == 2 * side + 1 for size, step, side in zip(taps, stride, pad))


def convolve(x: Tensor, w: Tensor, stride: Shape, pad: Shape, groups: int = 1) -> Tensor:
    same = pads_itself(w.shape[2:], stride, pad)
    if any(pad) and not same:
        x = cntk.pad(x, [(0, 0), *[(side, side) for side in pad]])
    padding = [False, *[same and side > 0 for side in pad]]
    return cntk.convolution(w, x, stride, auto_padding=padding, groups=groups)


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.dilation != (1, 1):
        raise Unsupported("CNTK has no dilated convolution on the CPU")

    def nchw(x: Tensor, w: Tensor) -> Tensor:
        return convolve(x, w, spec.stride, spec.pad, spec.groups)

    def nhwc(x: Tensor, w: Tensor) -> Tensor:
        return cntk.transpose(nchw(cntk.transpose(x, (2, 0, 1)), w), (1, 2, 0))

    copies = any(spec.pad) and not pads_itself(spec.filters[1:], spec.stride, spec.pad)
    name = "convolution" + (" of a padded copy" if copies else "")
    if spec.layout == "nchw":
        return _route(name, job, nchw)
    return _route(name + ", between transposing copies", job, nhwc)


def normalise(x: Tensor, operands: Sequence[Tensor], batch_size: int) -> Tensor:
    """Applies BatchNorm, on the batch's statistics whenever the pass is kept for gradients."""
    count = cntk.constant(1e9, (), x.dtype)  # A first batch would replace the running statistics.
    time_constant = -batch_size / math.log(KEEP)
    return cntk.batch_normalization(
        x, *operands, True, time_constant, 0, EPSILON, running_count=count
    )


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    if job.backward and not spec.training:
        raise Unsupported("CNTK's BatchNorm has gradients only on the batch's own statistics")
    before = spec.folded[0]
    route = _route(
        "batch_normalization on a view", job, lambda x, *operands: normalise(x, operands, before)
    )
    pack, unpack = reshaped((*spec.folded, 1)), reshaped(spec.shape)
    return route._replace(pack=pack, unpack=unpack, training=spec.training)


def recur(
    cell: str, x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Optional[Tensor] = None
) -> Tensor:
    """The matrices are (inputs, gates). Its fused operator is for GPUs only."""
    hidden = w_hh.shape[0]

    def split(gates: Tensor, parts: int) -> List[Tensor]:
        return [cntk.slice(gates, 0, n * hidden, (n + 1) * hidden) for n in range(parts)]

    coming = [cntk.placeholder((hidden,), x.dynamic_axes) for _ in range(states_of(cell))]
    zero = cntk.constant(0, (), w_hh.dtype)
    state = [cntk.sequence.past_value(state, zero) for state in coming]
    from_state = cntk.times(state[0], w_hh) if b_hh is None else cntk.times(state[0], w_hh) + b_hh
    operators = Operators(cntk.sigmoid, cntk.tanh, split)
    after = advance(operators, cell, cntk.times(x, w_ih) + b_ih, from_state, state)
    after[0].replace_placeholders({state: new.output for state, new in zip(coming, after)})
    return after[0]


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    name = "a recurrence, with x and y stored sequence by sequence"
    route = _route(name, job, lambda *given: recur(spec.cell, *given), steps=True)
    pack, unpack = transposed({"x": (1, 0, 2), "y": (1, 0, 2), "w_ih": (1, 0), "w_hh": (1, 0)})
    return route._replace(pack=pack, unpack=unpack)
