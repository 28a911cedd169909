"""Opens a model's source. Each imports its own libraries, and no other's."""

import functools
import importlib

from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.loader import ModelLoader

_MODULES = {
    "file": "module_file",
    "hub": "hub",
    "timm": "timm_model",
    "pt2": "exported_file",
    "keras": "keras_file",
}


@functools.lru_cache(maxsize=None)
def open_source(job: ModuleJob, folder: str) -> ModelLoader:
    """Opens it once in a process, since a file may register operators as it runs."""
    name = "encoder_decoder" if job.has_encoder else "language" if job.phase else _MODULES[job.form]
    loader: ModelLoader = importlib.import_module(f"{__package__}.{name}").LOADER(job, folder)
    return loader
