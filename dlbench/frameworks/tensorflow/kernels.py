"""TensorFlow's routes. GradientTape supplies the backward pass.

A single op is fastest called eagerly, since entering a graph costs about 0.2 ms. Raw ops skip
the argument checks of their Python wrappers.
"""

import functools
from typing import Any, Callable, List

import numpy as np
import tensorflow as tf

from dlbench.frameworks.backend import Arrays, Route, Tensor
from dlbench.frameworks.layouts import (
    SeparateTensors,
    as_images,
    fits_cudnn,
    flat_rnn_weights,
    rearrange,
    reshaped,
    scalar_y,
    split_rnn_gradients,
)
from dlbench.frameworks.tensorflow import transformer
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
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import WEIGHTS, Rnn
from dlbench.specs.kernels.sgd import LR, MOMENTUM, Sgd
from dlbench.specs.kernels.softmax import Softmax
from dlbench.specs.options import Shape
from dlbench.specs.settings import KernelJob, WorkerSetup


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    matmul, transpose_a, transpose_b = tf.raw_ops.MatMul, spec.transpose_a, spec.transpose_b

    def forward(a: Tensor, b: Tensor) -> Tensor:
        return matmul(a=a, b=b, transpose_a=transpose_a, transpose_b=transpose_b)

    return Route("tf.raw_ops.MatMul", forward, execution="graph" if job.backward else "eager")


def batched_gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(a: Tensor, b: Tensor) -> Tensor:
        return tf.raw_ops.BatchMatMulV2(x=a, y=b, adj_x=spec.transpose_a, adj_y=spec.transpose_b)

    return _single("tf.raw_ops.BatchMatMulV2", forward, job)


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    on_cpu = setup.gpu is None
    # On the CPU, NCHW is refused or goes to a reference kernel that is 500 times slower.
    transposed = on_cpu and spec.layout == "nchw"
    layout = "NHWC" if on_cpu else spec.layout.upper()
    # The CPU has no gradient kernels for dilation or groups, and slow ones for explicit padding.
    by_hand = on_cpu and job.backward
    dilated, split = by_hand and spec.dilation != (1, 1), by_hand and spec.groups > 1
    sides = zip(spec.input[2:], spec.output_size, spec.stride, spec.span, spec.pad)
    same = all(
        out == -(-size // step) and max(0, (out - 1) * step + span - size) // 2 == pad
        for size, out, step, span, pad in sides
    )
    padding = (
        "VALID" if not any(map(any, spec.sides)) else "SAME" if same and not dilated else "EXPLICIT"
    )
    padded = by_hand and padding == "EXPLICIT"

    def spatial(values: Any, rest: Any) -> List[Any]:
        return [rest, *values, rest] if layout == "NHWC" else [rest, rest, *values]

    pads = spatial([list(pair) for pair in spec.sides], [0, 0])
    options = {
        "strides": spatial(spec.stride, 1),
        "dilations": spatial(spec.dilation, 1),
        "padding": "VALID" if padded else padding,
        "explicit_paddings": tf.nest.flatten(pads) if padding == "EXPLICIT" and not padded else [],
        "data_format": layout,
    }

    def convolve(x: Tensor, w: Tensor) -> Tensor:
        if not dilated:
            return tf.raw_ops.Conv2D(input=x, filter=w, **options)
        dense = tf.nn.with_space_to_batch(
            x, spec.dilation, "VALID", lambda x, *_: tf.nn.conv2d(x, w, 1, "VALID"), tf.shape(w)
        )
        return dense[:, :: spec.stride[0], :: spec.stride[1]]

    channels = spec.input[1]
    depthwise = split and not dilated and spec.groups == channels and len(set(spec.stride)) == 1
    # Its gradient is summed in the tensor's own type, which 16 bits cannot bear.
    depthwise = depthwise and job.dtype in ("float32", "float64")

    def forward(x: Tensor, w: Tensor) -> Tensor:
        x = tf.transpose(x, (0, 2, 3, 1)) if transposed else x
        x = tf.pad(x, pads) if padded else x
        if depthwise:
            w = tf.reshape(w, (*spec.filters[1:], channels, -1))
            y = tf.raw_ops.DepthwiseConv2dNative(input=x, filter=w, **options)
        elif split:
            parts = map(convolve, tf.split(x, spec.groups, 3), tf.split(w, spec.groups, 3))
            y = tf.concat(list(parts), 3)
        else:
            y = convolve(x, w)
        return tf.transpose(y, (0, 3, 1, 2)) if transposed else y

    steps = {
        "for each group": split and not depthwise,
        "by space-to-batch copies": dilated,
        "after a padding copy": padded,
        "between transposing copies": transposed,
    }
    extras = [text for text, taken in steps.items() if taken]
    execution = "graph" if job.backward or extras else "eager"
    if on_cpu and setup.vendor_kernels and spec.input[0] == 1:
        # For a single image, oneDNN is handed filters that only its reference kernel takes,
        # which is hundreds of times slower. XLA brings a convolution of its own.
        execution = "compiled"
    return Route(
        " ".join(["tf.raw_ops." + ("DepthwiseConv2dNative" if depthwise else "Conv2D"), *extras]),
        forward,
        rearrange({"w": lambda array: array.transpose(2, 3, 1, 0)}),
        rearrange({"w": lambda array: array.transpose(3, 2, 0, 1)}),
        execution=execution,
    )


unevenly_padded_conv = conv


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    before, channels, after = spec.folded
    # The CPU kernel transposes NCHW itself, and for short rows does it worse than tf.transpose.
    moved = setup.gpu is None and 1 < after < 256
    layout = "NHWC" if moved or after == 1 else "NCHW"
    view: Shape = (before, 1, 1, channels) if after == 1 else (before, channels, after, 1)
    there, back = (0, 2, 3, 1), (0, 3, 1, 2)
    if setup.gpu is not None:
        view, layout = as_images(spec)
        if not fits_cudnn(view[0], spec.training):  # Only a copy can make it one image.
            moved, view, layout = True, (1, *spec.folded), "NHWC"
            there = back = (0, 1, 3, 2)

    def fused(x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Any:
        y, *running = tf.raw_ops.FusedBatchNormV3(
            x=tf.transpose(x, there) if moved else x,
            scale=gamma,
            offset=beta,
            mean=mean,
            variance=variance,
            epsilon=EPSILON,
            exponential_avg_factor=1 - KEEP,
            data_format=layout,
            is_training=spec.training,
        )[:3]
        y = tf.transpose(y, back) if moved else y
        return (y, *running) if spec.training else y

    def composed(x: Tensor, *per_channel: Tensor) -> Any:
        gamma, beta, *running = (tensor[:, None] for tensor in per_channel)
        batch = tf.nn.moments(x, (0, 2), keepdims=True) if spec.training else running
        y = tf.nn.batch_normalization(x, *batch, beta, gamma, EPSILON)
        updated = [
            tf.reshape(KEEP * old + (1 - KEEP) * new, [-1]) for old, new in zip(running, batch)
        ]
        return (y, *updated) if spec.training else y

    name = "tf.raw_ops.FusedBatchNormV3 " + ("between transposing copies" if moved else "on a view")
    if setup.gpu is not None and job.execution != "compiled":
        name += ", by cuDNN" + (" on an NCHW copy" if layout == "NHWC" and spec.training else "")
        name += " but for the gradients" if job.backward and not spec.training else ""
    route = Route(
        name,
        fused,
        reshaped(view),
        reshaped(spec.shape),
        execution="graph" if job.backward or moved else "eager",
        wide=PER_CHANNEL,
        returns=("mean", "variance") if spec.training else (),
    )
    if job.dtype != "float64":
        return route
    name = "tf.nn.batch_normalization (the fused op has no float64)"
    return route._replace(
        name=name, forward=composed, pack=reshaped(spec.folded), execution="graph"
    )


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    steps, batch, hidden = spec.output_shape()
    zeros = tf.zeros((batch, hidden), job.storage)
    if setup.gpu is not None and job.execution != "compiled":
        state = zeros[None]

        def cudnn(x: Tensor, w: Tensor) -> Tensor:
            return tf.raw_ops.CudnnRNN(
                input=x,
                input_h=state,
                input_c=state,
                params=w,
                rnn_mode=spec.operator,
                is_training=job.backward,
            )[0]

        execution = "graph" if job.backward else "eager"
        return Route(
            "tf.raw_ops.CudnnRNN", cudnn, flat_rnn_weights, split_rnn_gradients(spec), execution
        )

    def scanned(x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
        gru = spec.cell == "gru"

        def step(state: List[Tensor], projected: Tensor) -> List[Tensor]:
            h, recurrent = state[0], state[0] @ w_hh
            if gru:
                a, b = tf.split(projected, 3, 1), tf.split(recurrent + b_hh, 3, 1)
                n = tf.tanh(a[2] + tf.sigmoid(a[0] + b[0]) * b[2])
                return [n + tf.sigmoid(a[1] + b[1]) * (h - n)]
            if spec.cell == "vanilla":
                return [tf.tanh(projected + recurrent)]
            i, f, g, o = tf.split(projected + recurrent, 4, 1)
            cell = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
            return [tf.sigmoid(o) * tf.tanh(cell), cell]

        # One product projects the inputs of all the steps.
        inputs = tf.reshape(x, (steps * batch, -1)) @ w_ih + (b_ih if gru else b_ih + b_hh)
        start = [zeros] * (2 if spec.cell == "lstm" else 1)
        return tf.scan(step, tf.reshape(inputs, (steps, batch, -1)), start)[0]

    transposed = rearrange(dict.fromkeys(WEIGHTS[:2], np.transpose))
    # Under XLA this loop beats the fused BlockLSTM, by three times or more with gradients.
    route = Route("tf.scan over the cell", scanned, transposed, transposed, execution="compiled")
    without_xla = job.execution in ("eager", "graph")
    if not (without_xla and spec.cell == "lstm" and job.dtype == "float32" and not job.backward):
        return route

    def block(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        unused = dict.fromkeys(("wci", "wcf", "wco"), zeros[0])
        return tf.raw_ops.BlockLSTMV2(
            seq_len_max=steps, x=x, cs_prev=zeros, h_prev=zeros, w=w, b=b, **unused
        )[6]

    def stacked(arrays: Arrays) -> Arrays:
        w = np.hstack([arrays["w_ih"], arrays["w_hh"]]).T
        return {"x": arrays["x"], "w": w, "b": arrays["b_ih"] + arrays["b_hh"]}

    return Route("tf.raw_ops.BlockLSTMV2", block, stacked)


def _single(name: str, forward: Callable[..., Tensor], job: KernelJob) -> Route:
    return Route(name, forward, execution="graph" if job.backward else "eager")


def activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    return _single(f"tf.nn.{spec.function}", getattr(tf.nn, spec.function), job)


def _composed(name: str, forward: Callable[..., Tensor]) -> Route:
    """TensorFlow has no operator for it, and only XLA fuses the parts."""
    return Route(name, forward, execution="compiled")


def self_gated_activation(spec: Activation, job: KernelJob, setup: WorkerSetup) -> Route:
    return _composed(f"{spec.function} from its formula", transformer.SELF_GATED[spec.function])


def softmax(spec: Softmax, job: KernelJob, setup: WorkerSetup) -> Route:
    route = Route("tf.raw_ops.Softmax", lambda x: tf.raw_ops.Softmax(logits=x))
    return _composed(*route[:2]) if job.backward else route


def norm(spec: Norm, job: KernelJob, setup: WorkerSetup) -> Route:
    return _composed("tf.reduce_mean and rsqrt", transformer.normalise_rows)


def attention(spec: Attention, job: KernelJob, setup: WorkerSetup) -> Route:
    route = _composed("tf.matmul and softmax", functools.partial(transformer.attend, spec))
    # On the CPU, XLA's products for the gradients are slower than oneDNN's.
    plain = job.backward and spec.queries > 1 and setup.gpu is None
    return route._replace(execution="graph") if plain else route


def add(spec: Add, job: KernelJob, setup: WorkerSetup) -> Route:
    return _single("tf.raw_ops.AddV2", lambda a, b: tf.raw_ops.AddV2(x=a, y=b), job)


def bias(spec: Bias, job: KernelJob, setup: WorkerSetup) -> Route:
    layout = "NHWC" if len(spec.spread_shape) == 1 else "NCHW"

    def forward(x: Tensor, b: Tensor) -> Tensor:
        return tf.raw_ops.BiasAdd(value=x, bias=b, data_format=layout)

    return _single("tf.raw_ops.BiasAdd", forward, job)


def pool(spec: Pool, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.function == "global":
        axes = (2, 3) if spec.layout == "nchw" else (1, 2)
        return _single("tf.reduce_mean", lambda x: tf.reduce_mean(x, axes, keepdims=True), job)
    transposed = setup.gpu is None and spec.layout == "nchw"
    layout = "NHWC" if transposed else spec.layout.upper()
    sides = [[spec.pad * (axis in "HW")] * 2 for axis in layout]
    name = "max_pool2d" if spec.function == "max" else "avg_pool2d"
    operator = getattr(tf.nn, name)

    def forward(x: Tensor) -> Tensor:
        x = tf.transpose(x, (0, 2, 3, 1)) if transposed else x
        x = tf.pad(x, sides, constant_values=x.dtype.min) if spec.pad else x
        y = operator(x, spec.window, spec.stride, "VALID", layout)
        return tf.transpose(y, (0, 3, 1, 2)) if transposed else y

    copies = (" after a padding copy" if spec.pad else "") + (
        " between transposing copies" if transposed else ""
    )
    # Only a graph reaches oneDNN's pooling.
    return Route(f"tf.nn.{name}{copies}", forward, execution="graph")


def loss(spec: Loss, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(x: Tensor, labels: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x))

    pack, unpack = scalar_y()
    return Route("sparse_softmax_cross_entropy_with_logits", forward, pack, unpack, "graph")


def embedding(spec: Embedding, job: KernelJob, setup: WorkerSetup) -> Route:
    return _single("tf.gather", lambda x, w: tf.gather(w, x), job)


def sgd(spec: Sgd, job: KernelJob, setup: WorkerSetup) -> Route:
    apart, limit = SeparateTensors(spec), spec.clip_norm

    def forward(*variables: Tensor) -> Tensor:
        weights, gradients, velocities = apart.roles(variables)
        lr, momentum = (tf.constant(value, job.storage) for value in (LR, MOMENTUM))
        gradients = tf.clip_by_global_norm(gradients, limit)[0] if limit else gradients
        for w, g, v in zip(weights, gradients, velocities):
            tf.raw_ops.ResourceApplyMomentum(
                var=w.handle, accum=v.handle, lr=lr, grad=g, momentum=momentum
            )
        for w, g in zip([] if velocities else weights, gradients):
            tf.raw_ops.ResourceApplyGradientDescent(var=w.handle, alpha=lr, delta=g)
        return weights[0].sparse_read(0)  # Reading all of it could cost a copy.

    name = "ResourceApply" + ("Momentum" if spec.has_momentum else "GradientDescent")
    return Route(name, forward, apart.pack, apart.unpack, "graph", updated=apart.names)


def adamw(spec: AdamW, job: KernelJob, setup: WorkerSetup) -> Route:
    apart, limit = SeparateTensors(spec), spec.clip_norm

    def forward(*variables: Tensor) -> Tensor:
        weights, gradients, *moments = apart.roles(variables, 4)
        gradients = tf.clip_by_global_norm(gradients, limit)[0] if limit else gradients
        constants = tf.constant([LR, STEP, *ADAM], job.storage)
        transformer.apply_adamw(constants, weights, gradients, *moments)
        return weights[0].sparse_read(0)

    return Route(
        "ResourceApplyAdam", forward, apart.pack, apart.unpack, "graph", updated=apart.names
    )
