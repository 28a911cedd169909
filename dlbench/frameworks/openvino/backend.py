"""OpenVINO, with its CPU plug-in."""

from typing import Optional

from dlbench.frameworks._onnx.backend import OnnxBackend
from dlbench.frameworks.backend import Settings
from dlbench.frameworks.openvino.compiling import compile_model, why_unsupported
from dlbench.frameworks.openvino.library import ov
from dlbench.frameworks.openvino.runner import OpenVinoRunner


class OpenVinoBackend(OnnxBackend):
    plain_cpu = "OpenVINO"
    runner = OpenVinoRunner
    dtypes = ("float32", "bfloat16")

    def settings(self) -> Settings:
        version = ov.__version__.partition("-")[0]  # A build number and a branch follow.
        x = ov.opset13.parameter([1], ov.Type.f32)  # Threads belong to a compiled model.
        smallest = ov.Model([ov.opset13.relu(x)], [x])
        compiled = compile_model(smallest, "a ReLU", "float32", self.setup.threads)
        return Settings(
            version, compiled.get_property("INFERENCE_NUM_THREADS"), None, "CPU plug-in"
        )

    def classify(self, error: Exception) -> Optional[str]:
        if "Failed to allocate" in str(error):
            return "out-of-memory"
        return "unsupported" if isinstance(error, RuntimeError) and why_unsupported(error) else None


BACKEND = OpenVinoBackend
