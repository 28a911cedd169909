import os
from typing import Dict, List

from dlbench.frameworks.catalogue import Framework, PythonVersion, Recipe
from dlbench.specs.settings import Setup


def _requirements(version: str, python: PythonVersion) -> List[str]:
    # MXNet uses aliases that NumPy 1.24 removed; Python 3.12 has no NumPy that old.
    if python >= (3, 12):
        numpy = "numpy==1.26.4"
    else:
        numpy = "numpy==1.23.5" if python >= (3, 8) else "numpy<1.24"
    return ["mxnet==" + version, numpy]


def _variables(setup: Setup) -> Dict[str, str]:
    variables = {
        "MXNET_MKLDNN_ENABLED": str(int(setup.vendor_kernels)),
        "MXNET_USE_MKLDNN_RNN": str(int(setup.vendor_kernels)),
        "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
        # Its fused inference operators keep the weights of their first call as constants.
        "MXNET_SUBGRAPH_BACKEND": "NONE",
        "MXNET_SUBGRAPH_VERBOSE": "0",
    }
    if setup.gpu is None:
        # Each call is waited for, so the threaded engine only adds a hand-over between threads.
        variables["MXNET_ENGINE_TYPE"] = os.environ.get("MXNET_ENGINE_TYPE", "NaiveEngine")
    else:
        variables["MXNET_CUDNN_AUTOTUNE_DEFAULT"] = "2"
    return variables


FRAMEWORK = Framework(
    module="mxnet",
    recipe=Recipe("1.9.1", [(3, 11), (3, 10), (3, 9), (3, 8), (3, 12)], _requirements),
    resident_bytes=250 << 20,
    variables=_variables,
    position=3,
)
