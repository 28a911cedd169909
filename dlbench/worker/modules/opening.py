"""Opens the source of a PyTorch model. Only a Hugging Face model imports transformers."""

import functools

from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.loader import FileLoader, ModelLoader


@functools.lru_cache(maxsize=None)
def open_source(job: ModuleJob, folder: str) -> ModelLoader:
    """Opens it once in a process, since a file may register operators as it runs."""
    if job.form == "file":
        return FileLoader(job, folder)
    from dlbench.worker.modules.hub import HubLoader  # It sets transformers offline.

    if not job.phase:
        return HubLoader(job, folder)
    from dlbench.worker.modules.language import LanguageLoader

    return LanguageLoader(job, folder)
