"""An image model of the timm library, from a folder."""

import os
import textwrap
from typing import Any, Dict, List, Sequence

os.environ["HF_HUB_OFFLINE"] = "1"  # It is read on import.

import numpy as np
import timm
import torch

from dlbench.errors import Unavailable
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import Program
from dlbench.worker.modules import samples
from dlbench.worker.modules.media import batches_of_files, read_media
from dlbench.worker.modules.torch_loader import TorchLoader
from dlbench.worker.seeds import seed_all

_INPUT, _MOST_CAUSE = "pixel_values", 200
_PREPARING = """import numpy
from PIL import Image, ImageOps
from timm.data import create_transform

transform = create_transform(**{settings!r})


def prepare(paths):
    images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    return {{"pixel_values": numpy.stack([transform(image) for image in images])}}"""


class _Named(torch.nn.Module):  # type: ignore[misc]
    """Names the output. A model that has no classifier gives its pooled features."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self._name = model, "logits" if model.num_classes else "embedding"

    def forward(self, pixel_values: Any) -> Dict[str, Any]:
        return {self._name: self.model(pixel_values)}


class TimmLoader(TorchLoader):
    def build(self, names: Sequence[str] = (), dtype: str = "float32") -> Program:
        torch.set_default_dtype(torch.float32)
        seed_all(self.job.seed)
        try:
            model = timm.create_model(f"local-dir:{self.job.path}", pretrained=True)
        except MemoryError:
            raise
        except Exception as error:  # Each format of weights fails in its own way.
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", _MOST_CAUSE)
            raise Unavailable(f"timm {timm.__version__} cannot load it: {cause}") from None
        self._settings = timm.data.resolve_model_data_config(model)
        return Program(_Named(model), ((), {_INPUT: torch.empty(0)}), self.state_path)

    def name_of(self, program: Program) -> str:
        return f"timm's {type(program.module.model).__name__}"

    def drawn_state(self, program: Program) -> Dict[str, Any]:
        return super().drawn_state(program) if self.job.training else {}

    def samples(self, program: Program) -> samples.InputBatches:
        job, size = self.job, self.job.batch_size or 1
        if job.arrays:
            return samples.own_arrays(job, size, {_INPUT: None})
        if not job.files:
            shape = (size, *self._settings["input_size"])
            return samples.InputBatches(
                lambda n: {_INPUT: samples.images(samples.random_for(job, n), shape)},
                "synthetic images",
            )
        transform = timm.data.create_transform(**self._settings)

        def encode(paths: List[str]) -> Arrays:
            return {_INPUT: np.stack([transform(read_media(path)) for path in paths])}

        return batches_of_files(job, encode, size)

    def save_preprocessing(self, folder: str) -> str:
        return _PREPARING.format(settings=self._settings)


LOADER = TimmLoader
