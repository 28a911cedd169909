from dlbench.frameworks.catalogue import Framework, ModelConventions, Recipe
from dlbench.frameworks.model import Task
from dlbench.specs.network import Network
from dlbench.specs.settings import WorkerSetup


def model_execution(network: Network, task: Task, setup: WorkerSetup) -> str:
    # Freezing folds each BatchNorm into the layer before it.
    return "graph" if network.has("batchnorm") and not task.training else "eager"


FRAMEWORK = Framework(
    module="torch",
    recipe=Recipe(
        version="2.13.0",
        pythons=[(3, 11), (3, 12), (3, 13), (3, 10)],
        requirements=lambda version, python: [
            "torch==" + version,
            "numpy",
            "transformers",
            "onnxscript",
            "keras",
        ],
    ),
    resident_bytes=300 << 20,
    position=1,
    usual=True,
    forks=True,
    distributes=True,
    habits=ModelConventions("nhwc", model_execution, nchw_if_preferred=True),
)
