"""The kernels as ONNX graphs. Each runtime picks its own implementation of an operator."""

from typing import Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.graph import Value
from dlbench.frameworks.backend import Arrays, Route
from dlbench.frameworks.layouts import reshaped
from dlbench.specs.kernels.batchnorm import EPSILON, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.settings import KernelJob, WorkerSetup

# ONNX stacks an LSTM's gates as i, o, f, g and a GRU's as z, r, n.
_CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "vanilla": ("RNN", [0])}


def _require_narrow(operator: str, job: KernelJob) -> None:
    if job.dtype == "float64":
        raise Unsupported(f"this runtime has no float64 {operator}")


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    def forward(a: Value, b: Value) -> Value:
        b = b.graph.freeze(b) if job.in_model else b
        if spec.transpose_a or spec.transpose_b:
            return a.apply("Gemm", b, transA=spec.transpose_a, transB=spec.transpose_b)
        return a.apply("MatMul", b)

    name = "Gemm" if spec.transpose_a or spec.transpose_b else "MatMul"
    return Route(name + (", with a constant B" if job.in_model else ""), forward, execution="graph")


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    _require_narrow("Conv", job)
    nhwc = spec.layout == "nhwc"

    def forward(x: Value, w: Value) -> Value:
        y = (x.apply("Transpose", perm=(0, 3, 1, 2)) if nhwc else x).apply(
            "Conv",
            w.graph.freeze(w),
            kernel_shape=spec.filters[1:],
            strides=spec.stride,
            pads=(*spec.pad, *spec.pad),
            dilations=spec.dilation,
            group=spec.groups,
        )
        return y.apply("Transpose", perm=spec.order) if nhwc else y

    name = "Conv, with constant filters" + (", between two Transposes" if nhwc else "")
    return Route(name, forward, execution="graph")


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.training:
        raise Unsupported("this runtime does not train; --mode infer uses the running statistics")
    if job.dtype != "float32":
        raise Unsupported("dlbench runs this runtime's BatchNormalization in float32 only")
    before, channels, after = spec.folded

    def forward(x: Value, *operands: Value) -> Value:
        return x.apply("BatchNormalization", *map(x.graph.freeze, operands), epsilon=EPSILON)

    view = (before, channels) if after == 1 else (*spec.folded, 1)
    name = "BatchNormalization on a view, with constant statistics"
    return Route(name, forward, reshaped(view), reshaped(spec.shape), "graph")


def recurrent_weights(
    cell: str, w_ih: np.ndarray, w_hh: np.ndarray, b_ih: np.ndarray, b_hh: np.ndarray
) -> Tuple[np.ndarray, ...]:
    """ONNX's W, R and B."""
    order = _CELLS[cell][1]

    def reordered(array: np.ndarray) -> np.ndarray:
        gates = np.split(array, len(order))
        return np.concatenate([gates[index] for index in order])[None]

    return reordered(w_ih), reordered(w_hh), np.hstack([reordered(b_ih), reordered(b_hh)])


def recur(cell: str, hidden: int, x: Value, *weights: Value) -> Value:
    options = {"linear_before_reset": 1} if cell == "gru" else {}
    y = x.apply(_CELLS[cell][0], *weights, hidden_size=hidden, **options)
    return y.apply("Squeeze", x.graph.integers(1))  # The axis of directions.


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    operator = _CELLS[spec.cell][0]
    _require_narrow(operator, job)

    def pack(arrays: Arrays) -> Arrays:
        x, *weights = arrays.values()
        return dict(zip("xWRB", (x, *recurrent_weights(spec.cell, *weights[:4]))))

    def forward(x: Value, *weights: Value) -> Value:
        return recur(spec.cell, spec.hidden, x, *map(x.graph.freeze, weights))

    return Route(f"{operator}, with constant weights", forward, pack, execution="graph")
