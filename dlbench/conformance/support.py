"""What each of dlbench's own frameworks truly lacks on the CPU. Any other `unsupported` fails."""

from typing import Any

from dlbench.frameworks.model import Task
from dlbench.specs.network import Network, walk
from dlbench.specs.settings import Job, Setup

_WIDE = ("float32", "float64")
_DTYPES = {
    "numpy": (*_WIDE, "float16"),
    "mxnet": _WIDE,
    "paddle": _WIDE,
    "caffe": ("float32",),
    "cntk": _WIDE,
    "theano": _WIDE,
    "pytensor": _WIDE,
}
_MODES = {
    "numpy": ("eager",),
    "mxnet": ("eager", "graph"),
    "jax": ("eager", "compiled"),
    "paddle": ("eager", "graph"),
    "caffe": ("graph",),
    "cntk": ("graph",),
    "theano": ("compiled",),
    "pytensor": ("compiled",),
}
_SWITCHES_VENDOR_KERNELS = ("torch", "tensorflow", "mxnet", "paddle")


def _lacks_setting(framework: str, kernel: str, job: Job | Task, setup: Setup) -> bool:
    dtypes = _DTYPES.get(framework, (job.dtype,))
    if framework == "mxnet":
        dtypes = {"batchnorm": (*_WIDE, "float16"), "rnn": ("float32",)}.get(kernel, dtypes)
    return (
        job.dtype not in dtypes
        or job.execution not in (None, *_MODES.get(framework, (job.execution,)))
        or not (setup.vendor_kernels or framework in _SWITCHES_VENDOR_KERNELS)
    )


def lacks(framework: str, kernel: str, spec: Any, job: Job, setup: Setup) -> bool:
    if _lacks_setting(framework, kernel, job, setup):
        return True
    if framework == "caffe":
        return bool(
            spec.transpose_a if kernel == "gemm" else kernel == "conv" and spec.layout == "nhwc"
        )
    if framework == "cntk" and kernel == "conv":
        return bool(spec.dilation != (1, 1))
    if framework == "cntk" and kernel == "batchnorm":
        return job.backward and not spec.training
    return framework == "pytensor" and kernel in ("conv", "batchnorm")


def lacks_model(framework: str, network: Network, task: Task, setup: Setup) -> bool:
    kinds = {layer.kind for layer in walk(network.layers)}
    if framework == "pytensor" and kinds & {"conv", "batchnorm", "max_pool", "average_pool"}:
        return True
    if framework == "paddle" and task.dtype == "float64" and "batchnorm" in kinds:
        return True
    return _lacks_setting(framework, "rnn" if "lstm" in kinds else "gemm", task, setup)
