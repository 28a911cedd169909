import platform
from typing import Dict, List

from dlbench.frameworks.catalogue import Framework, ModelConventions, PythonVersion, Recipe
from dlbench.frameworks.model import Task
from dlbench.specs.network import Network
from dlbench.specs.settings import WorkerSetup


def _requirements(version: str, python: PythonVersion) -> List[str]:
    package = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
    # 2.22 allows NumPy 1 and then crashes on its first array; before 2.18 NumPy 2 is refused.
    modern = [int(part) for part in version.split(".")[:2] if part.isdigit()] >= [2, 18]
    return [f"{package}=={version}", "numpy>=2" if modern else "numpy<2"]


def _variables(setup: WorkerSetup) -> Dict[str, str]:
    return {
        # Off by default on some processors, which halves the rate of a large GEMM.
        "TF_ENABLE_ONEDNN_OPTS": str(int(setup.vendor_kernels)),
        "TF_CUDNN_USE_AUTOTUNE": "1",
        "TF_CPP_MIN_LOG_LEVEL": "1",
    }


def model_execution(network: Network, task: Task, setup: WorkerSetup) -> str:
    # As for the kernels: on the CPU, these are slower without XLA.
    needs_xla = network.has("lstm", "attention") or (network.has("conv") and task.batch_size == 1)
    return "compiled" if needs_xla and setup.gpu is None else "graph"


FRAMEWORK = Framework(
    module="tensorflow",
    recipe=Recipe("2.22.0", [(3, 11), (3, 12), (3, 13), (3, 10)], _requirements),
    resident_bytes=600 << 20,
    variables=_variables,
    position=2,
    usual=True,
    forks=True,
    needless=("keras",),
    distributes=True,
    habits=ModelConventions("nhwc", model_execution, eager_update=False),
)
