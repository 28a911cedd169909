"""What each framework truly lacks on the CPU. Any other `unsupported` fails the tests."""

from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn

# Between them, these take every route.
TYPICAL = {
    "gemm": [Gemm((70, 33, 300), "a"), Gemm((33, 300, 70), "b"), Gemm((300, 33, 70))],
    "conv": [
        Conv((4, 16, 20, 18), (32, 3, 3), pad=(1, 1)),
        Conv((4, 16, 20, 18), (32, 3, 5), (2, 2), (1, 2), layout="nhwc"),
        Conv((2, 16, 9, 9), (16, 3, 3), groups=16),
        Conv((2, 16, 9, 9), (24, 1, 1)),
    ],
    "batchnorm": [
        BatchNorm((8, 16, 20, 18)),
        BatchNorm((8, 16, 20, 6), 2),
        BatchNorm((8, 16, 20, 32), -1),
        BatchNorm((8, 16, 20, 18), 1, "infer"),
    ],
    "rnn": [Rnn("lstm", 32, 4, 4), Rnn("gru", 32, 4, 12), Rnn("vanilla", 32, 4, 12)],
}


def lacks(framework, kernel, spec, job, setup):
    if framework == "numpy":
        return (
            job.dtype == "bfloat16"
            or job.execution in ("graph", "compiled")
            or not setup.vendor_kernels
        )
    if framework == "mxnet":
        dtypes = {"batchnorm": ["float64", "float16"], "rnn": []}.get(kernel, ["float64"])
        return job.dtype not in ["float32", *dtypes] or job.execution == "compiled"
    return False
