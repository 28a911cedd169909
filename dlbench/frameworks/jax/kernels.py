"""JAX's routes. jax.vjp supplies the backward pass."""

import functools
from typing import Callable, List, Optional, Sequence, Tuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.cells import Operators, advance, states_of
from dlbench.frameworks.jax.attention import attend, has_cudnn
from dlbench.frameworks.layouts import SeparateTensors, rearrange, scalar_y, transposed
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.adamw import ADAM, STEP, AdamW
from dlbench.specs.kernels.add import Add
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.bias import Bias
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.embedding import Embedding
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.loss import Loss
from dlbench.specs.kernels.norm import EPSILON as NORM_EPSILON
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.sgd import LR, MOMENTUM, Sgd
from dlbench.specs.kernels.softmax import Softmax
from dlbench.specs.settings import KernelJob, WorkerSetup

_OPERATORS = Operators(jax.nn.sigmoid, jnp.tanh, lambda x, parts: jnp.split(x, parts, -1))
ACTIVATIONS = {
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu-tanh": jax.nn.gelu,
    "silu": jax.nn.silu,
}


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    first, batch = len(spec.batch), tuple(range(len(spec.batch)))
    summed = ((first + (not spec.transpose_a),), (first + spec.transpose_b,))

    def forward(a: Tensor, b: Tensor) -> Tensor:
        return lax.dot_general(a, b, (summed, (batch, batch)))

    return Route("lax.dot_general", forward, execution="compiled")


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    pad, layouts = spec.sides, (spec.layout.upper(), "HWIO", spec.layout.upper())

    def forward(x: Tensor, w: Tensor) -> Tensor:
        return lax.conv_general_dilated(
            x, w, spec.stride, pad, None, spec.dilation, layouts, spec.groups
        )

    pack, unpack = transposed({"w": (2, 3, 1, 0)})
    return Route("lax.conv_general_dilated", forward, pack, unpack, "compiled")


batched_gemm, unevenly_padded_conv = gemm, conv


def normalise(x: Tensor, operands: Sequence[Tensor], axis: int, training: bool) -> List[Tensor]:
    """y, and the running statistics."""
    gamma, beta, *running = operands
    wide, others = x.astype(gamma.dtype), [n for n in range(x.ndim) if n != axis % x.ndim]
    mean, variance = batch = (wide.mean(others), wide.var(others)) if training else running
    scale = gamma * lax.rsqrt(variance + EPSILON)
    mean, scale, beta = (jnp.expand_dims(item, others) for item in (mean, scale, beta))
    if training:
        running = [KEEP * old + (1 - KEEP) * new for old, new in zip(running, batch)]
    return [((wide - mean) * scale + beta).astype(x.dtype), *running]


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route(
        "jax.numpy's mean and var",
        lambda x, *operands: normalise(x, operands, spec.axis, spec.training),
        execution="compiled",
        wide=PER_CHANNEL,
        returns=("mean", "variance"),
    )


def recur(
    cell: str, x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Optional[Tensor] = None
) -> Tensor:
    """The matrices are (inputs, gates)."""

    def step(state: List[Tensor], from_input: Tensor) -> Tuple[List[Tensor], Tensor]:
        from_state = state[0] @ w_hh if b_hh is None else state[0] @ w_hh + b_hh
        state = advance(_OPERATORS, cell, from_input, from_state, state)
        return state, state[0]

    zeros = jnp.zeros((x.shape[1], len(w_hh)), x.dtype)
    return lax.scan(step, [zeros] * states_of(cell), x @ w_ih + b_ih)[1]


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    pack, unpack = transposed({"w_ih": (1, 0), "w_hh": (1, 0)})
    return Route("lax.scan", lambda *given: recur(spec.cell, *given), pack, unpack, "compiled")


def _jitted(name: str, forward: Callable[..., Tensor]) -> Route:
    return Route(name, forward, execution="compiled")


def _widened(x: Tensor) -> Tensor:
    """Sums need more than 16 bits."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def attention(spec: Attention, job: KernelJob, setup: WorkerSetup) -> Route:
    if not has_cudnn(spec, job.dtype, setup):
        return _jitted("einsum and softmax", functools.partial(attend, spec))
    pack, unpack = transposed(dict.fromkeys("qkvy", (0, 2, 1, 3)))
    forward = functools.partial(
        jax.nn.dot_product_attention, is_causal=spec.is_masked, implementation="cudnn"
    )
    return Route("jax.nn.dot_product_attention, by cuDNN", forward, pack, unpack, "compiled")


def normalise_rows(
    x: Tensor, gamma: Tensor, beta: Optional[Tensor] = None, *, gradients: bool
) -> Tensor:
    """Applies layer normalisation or, without a beta, RMS normalisation."""
    wide = _widened(x)
    if beta is not None and not gradients:
        # `standardize` is faster forward, but its gradient is slower than the formula's below.
        return (jax.nn.standardize(wide, epsilon=NORM_EPSILON) * gamma + beta).astype(x.dtype)
    if beta is not None:
        wide = wide - wide.mean(-1, keepdims=True)
    y = wide * lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + NORM_EPSILON) * gamma
    return (y if beta is None else y + beta).astype(x.dtype)


def norm(spec: Norm, job: KernelJob, setup: WorkerSetup) -> Route:
    one_pass = spec.centres and not job.backward
    name = "jax.nn.standardize" if one_pass else "jax.numpy's mean and rsqrt"
    return _jitted(name, functools.partial(normalise_rows, gradients=job.backward))


def softmax(spec: Softmax, job: KernelJob, setup: WorkerSetup) -> Route:
    return _jitted("jax.nn.softmax", lambda x: jax.nn.softmax(_widened(x)).astype(x.dtype))


def activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    return _jitted(f"jax.nn's {spec.function}", ACTIVATIONS[spec.function])


self_gated_activation = activation


def add(spec: Add, job: KernelJob, setup: WorkerSetup) -> Route:
    return _jitted("jax.numpy.add", jnp.add)


def bias(spec: Bias, job: KernelJob, setup: WorkerSetup) -> Route:
    pack = rearrange({"b": lambda array: array.reshape(spec.spread_shape)})
    route = _jitted("jax.numpy.add", lambda x, b: (x + _widened(b)).astype(x.dtype))
    return route._replace(pack=pack, unpack=rearrange({"b": np.ravel}))


def reduce_windows(x: Tensor, function: str, layout: str, *window: Sequence[int]) -> Tensor:
    """Pools x. `window` is the size, the stride and the padding, each for height and width."""
    size, stride, pad = (
        (rest, *pair, rest) if layout == "nhwc" else (rest, rest, *pair)
        for pair, rest in zip(window, (1, 1, 0))
    )
    start, combine = (-jnp.inf, lax.max) if function == "max" else (0.0, lax.add)
    y = lax.reduce_window(x, start, combine, size, stride, list(zip(pad, pad)))
    return y if function == "max" else y / (window[0][0] * window[0][1])


def pool(spec: Pool, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.function == "global":
        axes = (2, 3) if spec.layout == "nchw" else (1, 2)
        return _jitted("jax.numpy.mean", lambda x: x.mean(axes, keepdims=True))
    window = [(side, side) for side in (spec.window, spec.stride, spec.pad)]
    return _jitted(
        "lax.reduce_window", lambda x: reduce_windows(x, spec.function, spec.layout, *window)
    )


def loss(spec: Loss, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(x: Tensor, labels: Tensor) -> Tensor:
        wide = _widened(x)
        chosen = jnp.take_along_axis(wide, labels[:, None], 1)[:, 0]
        return (jax.nn.logsumexp(wide, 1) - chosen).sum().astype(x.dtype)

    pack, unpack = scalar_y()
    return Route("jax.nn.logsumexp", forward, pack, unpack, "compiled")


def embedding(spec: Embedding, job: KernelJob, setup: WorkerSetup) -> Route:
    return _jitted("indexing", lambda x, w: w[x])


def _update(spec: "Sgd | AdamW", change: Callable[..., List[Tensor]]) -> Route:
    """Makes an optimiser's route. `change` gives one weight's new value and state."""
    apart, limit, roles = SeparateTensors(spec), spec.clip_norm, len(spec.inputs())

    def forward(*tensors: Tensor) -> List[Tensor]:
        weights, gradients, *state = apart.roles(tensors, roles)
        if limit:
            size = jnp.sqrt(sum(jnp.square(gradient).sum() for gradient in gradients))
            gradients = [gradient * (limit / jnp.maximum(size, limit)) for gradient in gradients]
        new = [tensor for role in zip(*map(change, weights, gradients, *state)) for tensor in role]
        return [new[0][:1], *new]

    route = Route("jax.numpy, on donated buffers", forward, apart.pack, apart.unpack, "compiled")
    return route._replace(returns=apart.changed, updated=apart.changed)


def sgd(spec: Sgd, job: KernelJob, setup: WorkerSetup) -> Route:
    def with_momentum(w: Tensor, g: Tensor, v: Tensor) -> List[Tensor]:
        return [w - LR * (MOMENTUM * v + g), MOMENTUM * v + g]

    return _update(spec, with_momentum if spec.has_momentum else lambda w, g: [w - LR * g])


def adamw(spec: AdamW, job: KernelJob, setup: WorkerSetup) -> Route:
    def change(w: Tensor, g: Tensor, m: Tensor, v: Tensor) -> List[Tensor]:
        m, v = m + (1 - ADAM.beta1) * (g - m), v + (1 - ADAM.beta2) * (g * g - v)
        root = jnp.sqrt(v / (1 - ADAM.beta2**STEP)) + ADAM.epsilon
        return [w - LR * (m / (1 - ADAM.beta1**STEP) / root + ADAM.weight_decay * w), m, v]

    return _update(spec, change)
