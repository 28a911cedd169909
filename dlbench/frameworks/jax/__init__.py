from typing import Dict

from dlbench.frameworks.catalogue import Framework, ModelConventions, Recipe
from dlbench.specs.settings import WorkerSetup


def _variables(setup: WorkerSetup) -> Dict[str, str]:
    return {
        "JAX_PLATFORMS": "cpu" if setup.gpu is None else "",
        "PJRT_NPROC": str(setup.threads),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # It would take three quarters of the GPU.
    }


FRAMEWORK = Framework(
    module="jax",
    recipe=Recipe(
        version="0.12.1",
        pythons=[(3, 12), (3, 13), (3, 14)],
        requirements=lambda version, python: [
            f"jax=={version}",
            "optax==0.2.9",
            "numpy==2.4.6",
            "keras==3.16.0",
        ],
    ),
    resident_bytes=250 << 20,
    variables=_variables,
    position=4,
    habits=ModelConventions("nhwc", lambda network, task, setup: "compiled", eager_update=False),
)
