"""The environment in which a worker starts."""

import json
from collections.abc import Mapping
from pathlib import Path

from dlbench.engine.contestants import Contestant
from dlbench.frameworks import plugins
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import WorkerSetup
from dlbench.system.redaction import remember_variable

_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "BLIS")

# By default glibc returns large blocks to the kernel at a threshold that depends on what the
# process freed before. A case would then pay for page faults, or not, by its place in the sweep.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
# TensorFlow and XLA read the first, and MXNet 2 the second.
_NO_WINOGRAD = {"TF_ENABLE_WINOGRAD_NONFUSED": "0", "MXNET_CUDNN_ALLOW_WINOGRAD": "0"}
# For any worker, since a user's file may import these libraries.
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def worker_variables(
    contestant: Contestant,
    setup: WorkerSetup,
    inherited: Mapping[str, str],
    one_arena: bool = False,
) -> dict[str, str]:
    variables = {
        **(_KEEP_FREED_MEMORY if setup.keeps_memory else {}),
        # Otherwise each of gRPC's threads would keep freed buffers of its own.
        **({"MALLOC_ARENA_MAX": "1"} if one_arena and setup.keeps_memory else {}),
        **inherited,
        **{f"{name}_NUM_THREADS": str(setup.threads) for name in _THREAD_VARIABLES},
        "NVIDIA_TF32_OVERRIDE": "0",  # Binds cuBLAS and cuDNN, whatever a framework asks of them.
        **_NO_TELEMETRY,
        **({} if setup.winograd else _NO_WINOGRAD),
        **find_framework(contestant.framework).variables(setup),
        **dict(contestant.variables),
    }
    for name, value in contestant.variables:
        remember_variable(name, value)
    if folder := plugins.installed().folders.get(contestant.framework):
        variables[plugins.VARIABLE] = json.dumps([contestant.framework, folder])
    if links := find_framework(contestant.framework).recipe.links:
        libraries = Path(contestant.python).parent.parent / "lib"
        if all((libraries / name).exists() for name in links):
            others = filter(None, [variables.get("LD_LIBRARY_PATH")])
            variables["LD_LIBRARY_PATH"] = ":".join([str(libraries), *others])
    if setup.tf32:
        del variables["NVIDIA_TF32_OVERRIDE"]
    return variables
