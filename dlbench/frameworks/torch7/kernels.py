"""Torch7's routes: a tensor's own product, and the modules of `nn`."""

from typing import Dict

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Route
from dlbench.frameworks.layouts import reshaped
from dlbench.frameworks.torch7.backend import Script, blas_name
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.options import Shape
from dlbench.specs.settings import KernelJob, WorkerSetup

NO_RNN = "Torch7's nn has no recurrent layer; its users took those from nngraph or torch-rnn"
NO_SINGLE_SAMPLE = "on a single sample, Torch7's BatchNorm takes its running statistics"


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    m, n, _ = spec.sizes
    as_a, as_b = (":t()" if is_so else "" for is_so in (spec.transpose_a, spec.transpose_b))
    like = ".new():resizeAs"
    gradients = f"da, db = a{like}(a), b{like}(b)" if job.backward else "da, db = a, b"
    script = Script(
        f"""local y = torch.Tensor({m}, {n})
        local {gradients}
        local A, B, dA, dB = a{as_a}, b{as_b}, da{as_a}, db{as_b}
        local At, Bt = A:t(), B:t()""",
        "y:addmm(0, y, 1, A, B)",
        "dA:addmm(0, dA, 1, dy, Bt) dB:addmm(0, dB, 1, At, dy)",
        {"y": "y", "da": "da", "db": "db"},
        (m, n),
    )
    return Route(f"addmm into a kept output, on {blas_name()}", lambda: script)


def _of_module(setup: str, gradients: Dict[str, str], shape: Shape) -> Script:
    """`setup` makes a module called `net`."""
    outputs = {"y": "net.output", "dx": "net.gradInput", **gradients}
    return Script(
        setup, "net:forward(x)", "net:zeroGradParameters() net:backward(x, dy)", outputs, shape
    )


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.groups > 1:
        raise Unsupported("Torch7's nn has no grouped convolution")
    is_dilated, is_nhwc = spec.dilation != (1, 1), spec.layout == "nhwc"
    kind = "SpatialDilatedConvolution" if is_dilated else "SpatialConvolution"
    pairs = [spec.filters[1:], spec.stride, spec.pad, *([spec.dilation] if is_dilated else [])]
    sizes = [spec.input[1], spec.filters[0], *(size for pair in pairs for size in pair[::-1])]
    to_nchw, to_nhwc = "nn.Transpose({2, 4}, {3, 4})", "nn.Transpose({3, 4}, {2, 4})"
    net = f"nn.Sequential():add({to_nchw}):add(layer):add({to_nhwc})" if is_nhwc else "layer"
    script = _of_module(
        f"""local layer = nn.{kind}({", ".join(map(str, sizes))}):noBias()
        layer.weight = w
        local net = {net}""",
        {"dw": "layer.gradWeight"},
        spec.output_shape(),
    )
    copies = ", between transposing copies" if is_nhwc else ""
    return Route(f"{kind}{copies}, on {blas_name()}", lambda: script)


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    before, channels, after = spec.folded
    if spec.training and before == 1:
        raise Unsupported(NO_SINGLE_SAMPLE)
    shape = (before, channels, after, 1) if after > 1 else (before, channels)
    kind = "SpatialBatchNormalization" if after > 1 else "BatchNormalization"
    script = _of_module(
        f"""local net = nn.{kind}({channels}, {EPSILON!r}, {1 - KEEP!r})
        net.weight, net.bias, net.running_mean, net.running_var = gamma, beta, mean, variance
        net:{"training" if spec.training else "evaluate"}()""",
        {"dgamma": "net.gradWeight", "dbeta": "net.gradBias"},
        shape,
    )
    return Route(f"{kind} on a view", lambda: script, reshaped(shape), reshaped(spec.shape))


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    raise Unsupported(NO_RNN)
