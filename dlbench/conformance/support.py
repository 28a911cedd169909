"""What each of dlbench's own frameworks truly lacks on the CPU. Any other `unsupported` fails."""

from typing import Any

from dlbench.frameworks._onnx.processor import computes_in
from dlbench.frameworks.catalogue import find_framework
from dlbench.frameworks.model import Task
from dlbench.specs.kernel import find_kernel
from dlbench.specs.network import Network
from dlbench.specs.settings import KernelJob, WorkerSetup

MAIN_KERNELS = ("gemm", "conv", "batchnorm", "rnn")
_WITH_TRANSFORMERS = ("numpy", "torch", "tensorflow", "jax")
_OF_TRANSFORMERS = ("attention", "norm", "softmax")
_WIDE = ("float32", "float64")
_DTYPES = {
    "numpy": (*_WIDE, "float16"),
    "mxnet": _WIDE,
    "paddle": _WIDE,
    "caffe": ("float32",),
    "cntk": _WIDE,
    "torch7": _WIDE,
    "theano": _WIDE,
    "pytensor": _WIDE,
    "onnxruntime": _WIDE,
    "openvino": ("float32", "bfloat16") if computes_in("bfloat16") else ("float32",),
}
_MODES = {
    "numpy": ("eager",),
    "mxnet": ("eager", "graph"),
    "jax": ("eager", "compiled"),
    "paddle": ("eager", "graph"),
    "caffe": ("graph",),
    "cntk": ("graph",),
    "torch7": ("eager",),
    "theano": ("compiled",),
    "pytensor": ("compiled",),
    "onnxruntime": ("graph",),
    "openvino": ("graph",),
}
FORWARD_ONLY = ("onnxruntime", "openvino")
_SWITCHES_VENDOR_KERNELS = ("torch", "tensorflow", "mxnet", "paddle")


def _lacks_setting(framework: str, kernel: str, job: KernelJob | Task, setup: WorkerSetup) -> bool:
    dtypes = _DTYPES.get(framework, (job.dtype,))
    if framework == "mxnet":
        dtypes = {"rnn": ("float32",), "gemm": _WIDE, "conv": _WIDE}.get(
            kernel, (*_WIDE, "float16")
        )
    return (
        job.dtype not in dtypes
        or job.execution not in (None, *_MODES.get(framework, (job.execution,)))
        or not (setup.vendor_kernels or framework in _SWITCHES_VENDOR_KERNELS)
    )


def _is_no_case(name: str, job: KernelJob) -> bool:
    kernel = find_kernel(name)
    return job.pass_name not in kernel.passes or (kernel.wide_only and job.dtype not in _WIDE)


def lacks(framework: str, kernel: str, spec: Any, job: KernelJob, setup: WorkerSetup) -> bool:
    if _lacks_setting(framework, kernel, job, setup) or _is_no_case(kernel, job):
        return True
    explains = bool(find_framework(framework).habits)
    if job.weights_only and not explains:
        return True
    if kernel in _OF_TRANSFORMERS or getattr(spec, "variant", kernel) != kernel:
        return framework not in _WITH_TRANSFORMERS
    if (kernel not in MAIN_KERNELS and not explains) or (kernel, framework) == ("adamw", "mxnet"):
        return True
    if kernel == "sgd" and framework == "mxnet" and job.dtype == "float64" and spec.clip_norm:
        return True
    if kernel in ("sgd", "adamw"):
        return framework not in ("tensorflow", "jax") and job.execution not in (None, "eager")
    if framework in FORWARD_ONLY:
        lacking = kernel == "batchnorm" and (spec.training or job.dtype != "float32")
        return job.backward or lacking or (job.dtype == "float64" and kernel != "gemm")
    if framework == "caffe":
        return bool(
            spec.transpose_a if kernel == "gemm" else kernel == "conv" and spec.layout == "nhwc"
        )
    if framework == "torch7":
        is_single = kernel == "batchnorm" and spec.training and spec.folded[0] == 1
        return is_single or kernel == "rnn" or (kernel == "conv" and spec.groups > 1)
    if framework == "cntk" and kernel == "conv":
        return bool(spec.dilation != (1, 1))
    if framework == "cntk" and kernel == "batchnorm":
        return job.backward and not spec.training
    return framework == "pytensor" and kernel in ("conv", "batchnorm")


def may_lack(framework: str, kernel: str, job: KernelJob) -> bool:
    """On some processors that have bfloat16, OpenVINO still keeps a lone product in float32."""
    return (framework, kernel, job.dtype) == ("openvino", "gemm", "bfloat16")


def lacks_model(framework: str, network: Network, task: Task, setup: WorkerSetup) -> bool:
    if network.has("attention") and framework not in _WITH_TRANSFORMERS:
        return True
    if framework in FORWARD_ONLY and (task.training or task.dtype == "float64"):
        return True
    if framework == "pytensor" and network.has("conv", "batchnorm", "max_pool", "average_pool"):
        return True
    if framework == "torch7" and network.has("lstm"):
        return True
    if framework == "paddle" and task.dtype == "float64" and network.has("batchnorm"):
        return True
    return _lacks_setting(framework, "rnn" if network.has("lstm") else "gemm", task, setup)
