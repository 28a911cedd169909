"""What each framework truly lacks on the CPU. Any other `unsupported` fails the tests."""

from dlbench.specs.kernels.gemm import Gemm

TYPICAL = {"gemm": [Gemm((70, 33, 300), "a"), Gemm((33, 300, 70), "b"), Gemm((300, 33, 70))]}


def lacks(framework, kernel, spec, job, setup):
    if framework == "numpy":
        return (
            job.dtype == "bfloat16"
            or job.execution in ("graph", "compiled")
            or not setup.vendor_kernels
        )
    if framework == "mxnet":
        return job.dtype in ("bfloat16", "float16") or job.execution == "compiled"
    return False
