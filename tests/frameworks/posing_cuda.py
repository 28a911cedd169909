"""Makes ONNX Runtime's CPU build pose as its CUDA build. The real library does all the work.

Workers load this file by its location, so it imports nothing of the tests.
"""

import os
from types import SimpleNamespace

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def pose(patch=setattr, lacks=(), loads=True):
    """The provider `lacks` those operators. Gives the sessions that are then opened on it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    opened, allocate = [], ort.OrtValue.ortvalue_from_shape_and_type

    def allocate_on(shape, dtype, device="cpu", ordinal=0):
        value = allocate(shape, dtype)
        value.memory = (device, ordinal)
        return value

    class Binding(ort.IOBinding):
        def __init__(self, session):
            super().__init__(session)
            self.memory = {}

        def bind_ortvalue_input(self, name, value):
            """The real one copies an input whose operator is on another device."""
            self.memory[name] = value.memory
            super().bind_ortvalue_input(
                name, ort.OrtValue.ortvalue_from_numpy(value.numpy().copy())
            )

        def bind_output(self, name, device="cpu", ordinal=0):
            self.memory[name] = (device, ordinal)
            super().bind_output(name)

    class Session(ort.InferenceSession):
        def __init__(self, path, options, providers, **others):
            super().__init__(path, options, [CPU], **others)
            self.cuda = dict(provider for provider in providers if provider != CPU and loads).get(
                CUDA
            )
            if self.cuda is not None:
                opened.append(self)

        def get_providers(self):
            return [CPU] if self.cuda is None else [CUDA, CPU]

        def get_provider_options(self):
            options = {"device_id": 0, "use_tf32": 1, "prefer_nhwc": 0, **self.cuda}
            return {CUDA: {name: str(value) for name, value in options.items()}}

        def get_provider_graph_assignment_info(self):
            return [
                SimpleNamespace(
                    ep_name=CPU if part.get_nodes()[0].op_type in lacks else CUDA,
                    get_nodes=part.get_nodes,
                )
                for part in super().get_provider_graph_assignment_info()
            ]

        def io_binding(self):
            self.binding = Binding(self)
            return self.binding

    patch(ort, "InferenceSession", Session)
    patch(ort, "get_available_providers", lambda: [CUDA, CPU])
    patch(ort, "cuda_version", "13.0")
    patch(ort.OrtValue, "ortvalue_from_shape_and_type", staticmethod(allocate_on))
    patch(ort, "preload_dlls", lambda: None)
    return opened
