"""ONNX Runtime, with its CPU provider and, for users' models, its CUDA provider."""

import os
import re
from typing import Optional

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.backend import OnnxBackend
from dlbench.frameworks.backend import Settings
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.runner import OnnxRuntimeRunner
from dlbench.frameworks.onnxruntime.sessions import (
    is_out_of_memory,
    open_counting_threads,
    session_options,
    why_unsupported,
)
from dlbench.specs.settings import WorkerSetup


class OnnxRuntimeBackend(OnnxBackend):
    plain_cpu = "ONNX Runtime"
    runner = OnnxRuntimeRunner
    dtypes = ("float32", "float64")

    def __init__(self, setup: WorkerSetup) -> None:
        # It needs no `wait` on a GPU either: a call returns once its stream is done.
        super().__init__(setup._replace(device="cpu"))
        self.setup = setup

    def require_forward_graph(self, backward: bool, execution: Optional[str], dtype: str) -> None:
        if self.setup.gpu is not None:
            raise Unsupported("ONNX Runtime runs built-in kernels and models on the CPU only")
        super().require_forward_graph(backward, execution, dtype)

    def settings(self) -> Settings:
        if self.setup.gpu is not None:
            cuda = getattr(ort, "cuda_version", "")
            return Settings(ort.__version__, None, None, f"CUDA {cuda}" if cuda else "")
        # Threads belong to a session, so this opens one of the package's own tiny examples.
        example = os.path.join(os.path.dirname(ort.__file__), "datasets", "sigmoid.onnx")
        _, threads = open_counting_threads(example, session_options(self.setup.threads, {}))
        return Settings(ort.__version__, threads, None, "MLAS")

    def classify(self, error: Exception) -> Optional[str]:
        if is_out_of_memory(error):
            return "out-of-memory"
        # cuDNN is loaded by the first operator that needs it, whose error says to install it.
        if re.search("cuDNN is (unavailable|not available)", str(error)):
            return "unavailable"
        return "unsupported" if why_unsupported(error) else None


BACKEND = OnnxRuntimeBackend
