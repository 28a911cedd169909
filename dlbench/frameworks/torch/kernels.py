"""PyTorch's routes. Autograd supplies the backward pass."""

from typing import Callable, List

import numpy as np
import torch
from torch.nn import functional
from torch.optim.sgd import sgd as descend

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.layouts import (
    SeparateTensors,
    as_images,
    gemm_views,
    rearrange,
    reshaped,
    scalar_y,
)
from dlbench.frameworks.torch.attention import attention_route
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.adamw import ADAM, STEP, AdamW
from dlbench.specs.kernels.add import Add
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.bias import Bias
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.embedding import Embedding
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.loss import Loss
from dlbench.specs.kernels.norm import EPSILON as NORM_EPSILON
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import WEIGHTS, Rnn
from dlbench.specs.kernels.sgd import LR, MOMENTUM, Sgd
from dlbench.specs.kernels.softmax import Softmax
from dlbench.specs.options import Shape
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.specs.tensors import volume

_LARGE_RMS_NORM = 2**17  # Elements.


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    views = gemm_views(spec)
    return Route("torch.mm", torch.mm, views, views, takes_out=True)


def batched_gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    return gemm(spec, job, setup)._replace(name="torch.bmm", forward=torch.bmm)


def unevenly_padded_conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    route = conv(spec._replace(same=False), job, setup)
    below, right = (after - before for before, after in spec.sides)

    def forward(x: Tensor, w: Tensor) -> Tensor:
        return route.forward(functional.pad(x, (0, right, 0, below)), w)

    return route._replace(name=route.name + ", after a padding copy", forward=forward)


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    options = (None, spec.stride, spec.pad, spec.dilation, spec.groups)
    if spec.layout == "nchw":
        return Route("torch.conv2d", lambda x, w: torch.conv2d(x, w, *options))

    def forward(x: Tensor, w: Tensor) -> Tensor:
        # Free when the kernel kept the format; otherwise part of what the case asks for.
        return torch.conv2d(x, w, *options).contiguous(memory_format=torch.channels_last)

    return _channels_last("torch.conv2d", forward)


def _channels_last(name: str, forward: Callable[..., Tensor]) -> Route:
    """PyTorch sees an NHWC tensor as NCHW with other strides."""

    def as_nchw(array: np.ndarray) -> np.ndarray:
        return array.transpose(0, 3, 1, 2)

    def as_nhwc(array: np.ndarray) -> np.ndarray:
        return array.transpose(0, 2, 3, 1)

    def filters(array: np.ndarray) -> np.ndarray:
        return as_nchw(np.ascontiguousarray(as_nhwc(array)))

    pack = rearrange({"x": as_nchw, "y": as_nchw, "w": filters})
    return Route(name + ", channels last", forward, pack, rearrange(dict.fromkeys("xy", as_nhwc)))


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    before, channels, after = spec.folded
    options = (spec.training, 1 - KEEP, EPSILON, setup.vendor_kernels)

    def viewed(*tensors: Tensor) -> Tensor:
        return torch.batch_norm(*tensors, *options)

    def moved(x: Tensor, *rest: Tensor) -> Tensor:
        y = torch.batch_norm(x.transpose(1, 2).reshape(-1, channels), *rest, *options)
        return y.view(before, after, channels).transpose(1, 2).contiguous()

    as_it_is = spec.axis % len(spec.shape) == 1
    view = (before, channels) if after == 1 else spec.folded
    restore = reshaped(spec.shape)
    route = Route("torch.batch_norm on a view", viewed, reshaped(view), restore, wide=PER_CHANNEL)
    # The CPU kernel vectorises along the last axis, and crawls if that holds only a few values.
    if setup.gpu is None and 1 < after < 16:
        return route._replace(name="torch.batch_norm between transposing copies", forward=moved)
    images, layout = as_images(spec)
    if as_it_is:
        view, route = spec.shape, route._replace(name="torch.batch_norm", pack=dict)
    elif setup.gpu is not None and layout == "NHWC":  # A 2-D view would be kept from cuDNN.
        view, last = (images[0], channels, *images[1:3]), _channels_last(route.name, viewed)
        route = route._replace(
            name=last.name,
            pack=lambda arrays: last.pack(reshaped(images)(arrays)),
            unpack=lambda arrays: restore(last.unpack(arrays)),
        )
    return route._replace(name=route.name + _batchnorm_kernel(view, spec.training, job, setup))


def _batchnorm_kernel(shape: Shape, training: bool, job: KernelJob, setup: WorkerSetup) -> str:
    """Names the kernel that PyTorch chooses for the type, the rank and the sizes."""
    select = getattr(torch._C, "_select_batch_norm_backend", None)  # From 2.3.
    if setup.gpu is None or select is None or job.execution == "compiled":
        return ""
    x = torch.empty((), dtype=getattr(torch, job.storage), device=setup.device).expand(shape)
    statistic = x.new_empty(shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
    if (
        select(x, statistic, statistic, statistic, statistic, training, EPSILON)
        != torch._C._BatchNormBackend.Cudnn
    ):
        return ", without cuDNN"
    return ", by cuDNN" + (" but for the gradients" if job.backward and not training else "")


def lacks_cudnn_rnn(dtype: str, setup: WorkerSetup) -> bool:
    """Whether a GPU's recurrent layers fall back to a loop over PyTorch's own fused cell."""
    if setup.gpu is None or dtype != "bfloat16":
        return False
    recent = torch.__version__ >= "2.10" and (torch.backends.cudnn.version() or 0) >= 91300
    return not (recent and torch.cuda.get_device_capability() >= (8, 0))


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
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

    name = f"torch.{spec.operator}" + (
        ", without cuDNN" if lacks_cudnn_rnn(job.dtype, setup) else ""
    )
    # cuDNN would otherwise copy the weights into one buffer on every call.
    return Route(name, forward, adjacent=WEIGHTS)


def activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route(f"torch.{spec.function}", getattr(torch, spec.function))


def self_gated_activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.function == "gelu-tanh":
        return Route("gelu, by tanh", lambda x: functional.gelu(x, approximate="tanh"))
    return Route(spec.function, getattr(functional, spec.function))


def softmax(spec: Softmax, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route("torch.softmax", lambda x: torch.softmax(x, -1))


def _lacks_fast_rms_norm(elements: int, on_cpu: bool) -> bool:
    """Whether the operator's three temporary tensors cost more than the calls that it saves."""
    return not hasattr(torch, "rms_norm") or (on_cpu and elements >= _LARGE_RMS_NORM)


def _own_rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return torch.rms_norm(x, gamma.shape, gamma, NORM_EPSILON)


def _rms_norm_by_length(x: Tensor, gamma: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    wide = length.to(torch.promote_types(x.dtype, torch.float32))
    y = x * (wide.square() / x.shape[-1] + NORM_EPSILON).rsqrt().to(x.dtype)
    return y * gamma if y.requires_grad else y.mul_(gamma)


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    by_length = _lacks_fast_rms_norm(x.numel(), x.device.type == "cpu")
    return (_rms_norm_by_length if by_length else _own_rms_norm)(x, gamma)


def norm(spec: Norm, job: KernelJob, setup: WorkerSetup) -> Route:
    features = spec.shape[-1:]
    if spec.centres:
        return Route(
            "torch.layer_norm",
            lambda x, *weights: torch.layer_norm(x, features, *weights, NORM_EPSILON),
        )
    if _lacks_fast_rms_norm(volume(spec.shape), setup.gpu is None and job.execution != "compiled"):
        return Route("vector_norm and rsqrt", _rms_norm_by_length)
    return Route("torch.rms_norm", _own_rms_norm)


attention = attention_by_backend = attention_route


def add(spec: Add, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route("torch.add", torch.add, takes_out=True)


def bias(spec: Bias, job: KernelJob, setup: WorkerSetup) -> Route:
    pack = rearrange({"b": lambda array: array.reshape(spec.spread_shape)})
    return Route("torch.add", torch.add, pack, rearrange({"b": np.ravel}), takes_out=True)


def pool(spec: Pool, job: KernelJob, setup: WorkerSetup) -> Route:
    window = (spec.window, spec.stride, spec.pad)
    name, options = {
        "max": ("max_pool2d", window),
        "average": ("avg_pool2d", window),
        "global": ("adaptive_avg_pool2d", (1,)),
    }[spec.function]
    operator = getattr(functional, name)
    return (Route if spec.layout == "nchw" else _channels_last)(
        name, lambda x: operator(x, *options)
    )


def loss(spec: Loss, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(x, labels, reduction="sum")

    pack, unpack = scalar_y()
    return Route("cross_entropy", forward, pack, unpack)


def embedding(spec: Embedding, job: KernelJob, setup: WorkerSetup) -> Route:
    return Route("torch.embedding", lambda x, w: torch.embedding(w, x))


def clip(gradients: List[Tensor], limit: float) -> None:
    # clip_grad_norm_ does the same, but adds 1e-6 to the norm, which float64's check sees.
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    torch._foreach_mul_(gradients, (limit / norm).clamp_(max=1))


def _require_eager(job: KernelJob) -> None:
    if job.execution not in (None, "eager"):
        raise Unsupported("PyTorch's fused optimiser runs eagerly")


def adamw(spec: AdamW, job: KernelJob, setup: WorkerSetup) -> Route:
    _require_eager(job)
    apart, limit = SeparateTensors(spec), spec.clip_norm
    steps = [torch.tensor(float(STEP), device=setup.device) for _ in spec.sizes]
    options = {"lr": LR, "beta1": ADAM.beta1, "beta2": ADAM.beta2, "eps": ADAM.epsilon}
    options.update(weight_decay=ADAM.weight_decay, amsgrad=False, maximize=False)

    def forward(*tensors: Tensor) -> Tensor:
        weights, gradients, *moments = apart.roles(tensors, 4)
        if limit:
            clip(gradients, limit)
        torch._fused_adamw_(weights, gradients, *moments, [], steps, **options)
        return weights[0]

    return Route("fused AdamW", forward, apart.pack, apart.unpack, updated=apart.names)


def sgd(spec: Sgd, job: KernelJob, setup: WorkerSetup) -> Route:
    _require_eager(job)
    apart, limit = SeparateTensors(spec), spec.clip_norm
    options = {"lr": LR, "momentum": MOMENTUM * spec.has_momentum, "fused": True}
    options.update(weight_decay=0, dampening=0, nesterov=False, maximize=False)

    def forward(*tensors: Tensor) -> Tensor:
        weights, gradients, velocities = apart.roles(tensors)
        if limit:
            clip(gradients, limit)
        descend(weights, gradients, velocities, **options)
        return weights[0]

    return Route("fused SGD", forward, apart.pack, apart.unpack, updated=apart.names)
