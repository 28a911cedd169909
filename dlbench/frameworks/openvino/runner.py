"""An ONNX file compiled for latency, with one infer request."""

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
    read_model,
    read_static,
    require_dtype,
)
from dlbench.frameworks.openvino.library import ov
from dlbench.frameworks.openvino.products import on_reference_kernels, products_of
from dlbench.frameworks.openvino.profiling import Profiler
from dlbench.frameworks.openvino.quantising import quantise
from dlbench.frameworks.runner import RunFacts
from dlbench.specs.module import Varying


def _is_quantised(model: Any) -> bool:
    return any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())


class OpenVinoRunner(OnnxRunner):
    @staticmethod
    def convert(
        backend: Backend,
        path: str,
        dtype: str,
        folder: str,
        calibration: Sequence[Arrays],
        is_free: bool = False,
    ) -> str:
        require_dtype(dtype)
        outline = read_outline(path)
        batches = [fit_inputs(outline, batch) for batch in calibration]
        model = read_model(path) if is_free else read_static(path, batches[0])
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
        varying: Optional[Varying] = None,
    ) -> None:
        require_dtype(dtype)
        self._compile = functools.partial(compile_file, path, dtype, backend.setup.threads)
        self._compiled, self._loading = self._compile(inputs, varying, profiled=False)
        self._request, self._varies = self._compiled.create_infer_request(), bool(varying)
        self._ports = {input_name(port, inputs): port for port in self._compiled.inputs}
        if not self._varies:
            self._inputs = {k: self._request.get_tensor(v).data for k, v in self._ports.items()}
            self.run = functools.partial(self._request.infer, share_outputs=True)
        self.refill(inputs)
        self._profiler: Optional[Profiler] = None
        self._profiles: List[Dict[str, float]] = []
        self._facts = self._read_facts()
        if self._facts.dtype == "float32" != dtype:
            raise Unsupported(f"OpenVINO runs none of this model's products in {dtype}")

    def _read_facts(self) -> RunFacts:
        graph = self._compiled.get_runtime_model()
        dtype, converted, fall_backs = precision_of(products_of(graph), "float32")
        shapes = "dynamic" if self._varies else "static"
        route = f"compiled for latency, {shapes} shapes, one infer request"
        return RunFacts(
            route + (", static quantisation" if dtype == "int8" else ""),
            "graph",
            dtype,
            self._compiled.get_property("INFERENCE_NUM_THREADS"),
            converted,
            fall_backs=[*fall_backs, *on_reference_kernels(graph)],
            is_calibrated=dtype == "int8",
            loading=self._loading,
        )

    def refill(self, inputs: Arrays) -> None:
        if self._varies:
            types = {name: port.element_type.to_dtype() for name, port in self._ports.items()}
            tensors = [
                ov.Tensor(np.array(inputs[name], own, order="C")) for name, own in types.items()
            ]
            self.run = functools.partial(self._request.infer, tensors, share_outputs=True)
            return
        for name, array in self._inputs.items():
            array[...] = inputs[name]

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [np.array(tensor.data) for tensor in self._request.output_tensors]

    def facts(self) -> RunFacts:
        return self._facts

    def profile(self) -> None:
        if self._profiler is None:
            self._profiler = Profiler(
                self._compile(self._inputs, None, profiled=True)[0], self._inputs
            )
        self._profiles.append(self._profiler.call(self._inputs))

    def operators(self) -> List[Dict[str, float]]:
        return self._profiles


RUNNER = OpenVinoRunner
