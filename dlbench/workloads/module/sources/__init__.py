"""The sources of a model, one in each file, behind the interface of `source.py`."""

from collections.abc import Callable
from pathlib import Path

from dlbench.workloads.module.sources.exported_file import ExportedFile
from dlbench.workloads.module.sources.hub_model import HubModel
from dlbench.workloads.module.sources.keras_file import KerasFile
from dlbench.workloads.module.sources.module_file import ModuleFile, is_module_file
from dlbench.workloads.module.sources.onnx_file import OnnxFile
from dlbench.workloads.module.sources.repository import Repository
from dlbench.workloads.module.sources.source import ModelSource
from dlbench.workloads.module.sources.timm_model import TimmModel

BY_SUFFIX: dict[str, Callable[[Path], ModelSource]] = {
    ".py": ModuleFile,
    ".onnx": OnnxFile,
    ".pt2": ExportedFile,
    ".keras": KerasFile,
}


def is_source(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    if name.startswith("hf:"):
        return True
    return is_module_file(Path(name)) if suffix == ".py" else suffix in BY_SUFFIX


def open_source(name: str) -> ModelSource:
    if not name.startswith("hf:"):
        return BY_SUFFIX[Path(name).suffix.lower()](Path(name))
    repository = Repository(name.removeprefix("hf:"))
    return TimmModel(repository) if "pretrained_cfg" in repository.config else HubModel(repository)
