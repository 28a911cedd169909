"""An ONNX file as a model of static shapes, compiled for latency, with one infer request."""

import functools
import os
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.inputs import fit_inputs
from dlbench.frameworks._onnx.outline import GraphOutline, read_outline
from dlbench.frameworks._onnx.precision import NOTHING_TO_QUANTISE, precision_of
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.openvino.compiling import (
    compile_file,
    input_name,
    read_static,
    require_dtype,
)
from dlbench.frameworks.openvino.library import ov
from dlbench.frameworks.openvino.products import on_reference_kernels, products_of
from dlbench.frameworks.openvino.profiling import Profiler
from dlbench.frameworks.openvino.quantising import quantise
from dlbench.frameworks.runner import RunFacts


def _is_quantised(model: Any) -> bool:
    return any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())


class OpenVinoRunner(OnnxRunner):
    @staticmethod
    def convert(
        backend: Backend, path: str, dtype: str, folder: str, calibration: Sequence[Arrays]
    ) -> str:
        require_dtype(dtype)
        outline = read_outline(path)
        batches = [fit_inputs(outline, batch) for batch in calibration]
        model = read_static(path, batches[0])
        if dtype == "int8" and not _is_quantised(model):
            model = quantise(model, batches)
            if not _is_quantised(model):
                raise Unsupported(NOTHING_TO_QUANTISE)
        target = os.path.join(folder, "model.xml")
        ov.save_model(model, target, compress_to_fp16=False)
        return target

    def __init__(
        self,
        backend: Backend,
        path: str,
        dtype: str,
        inputs: Arrays,
        outline: Optional[GraphOutline] = None,
    ) -> None:
        require_dtype(dtype)
        self._compile = functools.partial(compile_file, path, dtype, backend.setup.threads)
        self._compiled = self._compile(inputs, profiled=False)
        self._request = self._compiled.create_infer_request()
        self._inputs = {
            input_name(port, inputs): self._request.get_tensor(port).data
            for port in self._compiled.inputs
        }
        self.refill(inputs)
        self.run = functools.partial(self._request.infer, share_outputs=True)
        self._profiler: Optional[Profiler] = None
        self._profiles: List[Dict[str, float]] = []
        self._facts = self._read_facts()
        if self._facts.dtype == "float32" != dtype:
            raise Unsupported(f"OpenVINO runs none of this model's products in {dtype}")

    def _read_facts(self) -> RunFacts:
        graph = self._compiled.get_runtime_model()
        dtype, converted, fall_backs = precision_of(products_of(graph), "float32")
        route = "compiled for latency, static shapes, one infer request"
        return RunFacts(
            route + (", static quantisation" if dtype == "int8" else ""),
            "graph",
            dtype,
            self._compiled.get_property("INFERENCE_NUM_THREADS"),
            converted,
            fall_backs=[*fall_backs, *on_reference_kernels(graph)],
            is_calibrated=dtype == "int8",
        )

    def refill(self, inputs: Arrays) -> None:
        for name, array in self._inputs.items():
            array[...] = inputs[name]

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [np.array(tensor.data) for tensor in self._request.output_tensors]

    def facts(self) -> RunFacts:
        return self._facts

    def profile(self) -> None:
        if self._profiler is None:
            self._profiler = Profiler(self._compile(self._inputs, profiled=True), self._inputs)
        self._profiles.append(self._profiler.call(self._inputs))

    def operators(self) -> List[Dict[str, float]]:
        return self._profiles


RUNNER = OpenVinoRunner
