"""Keeps a Hugging Face model's reference, export and conversions in the cache."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dlbench.engine.contestants import Contestant
from dlbench.specs.module import ModuleJob
from dlbench.system import cache
from dlbench.system.machine import describe_machine
from dlbench.worker import protocol
from dlbench.workloads.module import hub

T = TypeVar("T")
Sources = list[str]  # The files that something was made from: code, libraries and the model's.

# The environment variables that can change what these libraries compute or export.
_SETTINGS = ("PYTHON", "LD_", "TORCH", "ATEN", "TRANSFORMERS", "USE_", "ORT", "ONNX", "OV_", "NNCF")
_KERNELS = ("MKL", "ONEDNN", "DNNL", "CUDA", "NVIDIA")


def may_keep(job: ModuleJob, who: Contestant) -> bool:
    """A module file may depend on anything, and a user's inputs are not to be left behind."""
    return job.form == "hub" and not (job.has_own_inputs or job.is_saved or who.revision)


def kept(
    job: ModuleJob,
    who: Contestant,
    name: object,
    folder: str,
    make: Callable[[], tuple[T, Sources]],
) -> tuple[T, Sources]:
    """Fills `folder` from the cache or by `make`, and gives the message that describes it."""
    if not may_keep(job, who):
        return make()
    settings = sorted(
        item for item in os.environ.items() if item[0].startswith(_SETTINGS + _KERNELS)
    )
    key = name, job, who.framework, who.python, who.variables, settings, describe_machine().cpu
    if found := cache.fetch(key, folder):
        described: Any = protocol.decode(found.description[protocol.LENGTH.size :])
        return described, found.sources
    began_ns, (made, sources) = time.time_ns(), make()
    own = [job.path, *map(str, [*Path(job.path).iterdir(), *Path(job.path).glob(hub.MODULE_FILES)])]
    cache.keep(key, folder, cache.Kept(protocol.encode(made), [*sources, *own]), began_ns)
    return made, sources
