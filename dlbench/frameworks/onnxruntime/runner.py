"""An ONNX file in an InferenceSession, called through an I/O binding."""

import functools
import json
import os
import tempfile
from typing import IO, Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.inputs import fit_inputs, free_dimensions
from dlbench.frameworks._onnx.outline import GraphOutline, read_outline
from dlbench.frameworks._onnx.precision import NOTHING_TO_QUANTISE, ComputedPrecision, precision_of
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.onnxruntime.cuda import Placement, cuda_provider, load_cuda, read_placement
from dlbench.frameworks.onnxruntime.halving import halve
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.products import products_of
from dlbench.frameworks.onnxruntime.profiling import operator_times
from dlbench.frameworks.onnxruntime.quantising import modernised, quantise
from dlbench.frameworks.onnxruntime.sessions import (
    loading_code,
    open_counting_threads,
    open_session,
    save_optimised,
    session_options,
)
from dlbench.frameworks.runner import RunFacts
from dlbench.specs.module import WIDE, Varying
from dlbench.specs.settings import WorkerSetup

_WARMING_CALLS = 2  # The first plans the memory, and the second allocates by that plan.


def _precision(outline: GraphOutline) -> ComputedPrecision:
    wide = any(port.dtype == "float64" for port in outline.outputs)
    return precision_of(products_of(outline), "float64" if wide else "float32")


def _require_dtype(dtype: str, outline: GraphOutline, on_gpu: bool) -> None:
    if on_gpu and dtype not in (*WIDE, "tf32", "float16"):
        raise Unsupported(f"ONNX Runtime cannot turn a model into {dtype} for CUDA; try float16")
    if not on_gpu and dtype not in (*WIDE, "int8"):
        raise Unsupported(f"ONNX Runtime does not compute in {dtype} on the CPU; try int8")
    if dtype == "float64" and _precision(outline).dtype != dtype:
        raise Unsupported("ONNX Runtime computes in float64 only where the file does")


class OnnxRuntimeRunner(OnnxRunner):
    @staticmethod
    def convert(
        backend: Backend,
        path: str,
        dtype: str,
        folder: str,
        calibration: Sequence[Arrays],
        is_free: bool = False,
    ) -> str:
        outline, levels = read_outline(path), ort.GraphOptimizationLevel
        on_gpu = backend.setup.gpu is not None
        _require_dtype(dtype, outline, on_gpu)
        if on_gpu:
            load_cuda()
        batches = [fit_inputs(outline, batch) for batch in calibration]
        dimensions = {} if is_free else free_dimensions(outline, batches[0])
        narrow = (
            outline.has("DequantizeLinear", "MatMulNBits")
            or _precision(outline).converted is not None
        )
        if dtype == "float16" and not narrow:
            return halve(path, folder, dimensions)
        if dtype == "int8" and not narrow:
            folded = os.path.join(folder, "folded.onnx")
            save_optimised(modernised(path, folder), folded, levels.ORT_ENABLE_BASIC, dimensions)
            path = quantise(folded, folder, batches)
        elif on_gpu or not narrow:  # The fused graph has operators that only the CPU has.
            return path
        # Only the fused graph shows which operators really compute in a narrow type.
        fused = os.path.join(folder, "model.onnx")
        save_optimised(path, fused, levels.ORT_ENABLE_EXTENDED, dimensions)
        if dtype == "int8" and _precision(read_outline(fused)).dtype != dtype:
            raise Unsupported(NOTHING_TO_QUANTISE)
        return fused

    def __init__(
        self,
        backend: Backend,
        path: str,
        dtype: str,
        inputs: Arrays,
        outline: Optional[GraphOutline] = None,
        varying: Optional[Varying] = None,
    ) -> None:
        outline, setup = outline or read_outline(path), backend.setup
        self._path, self._precision = path, _precision(outline)
        if dtype not in ("float32", "tf32", self._precision.dtype):
            raise Unsupported(f"ONNX Runtime runs none of this model's products in {dtype}")
        self._route = "InferenceSession, all optimisations, I/O binding"
        self._is_static = outline.has("QLinearConv", "QLinearMatMul", "QGemm")
        if self._precision.dtype == "int8":
            self._route += f", {'static' if self._is_static else 'dynamic'} quantisation"
        fitted, self._varies = fit_inputs(outline, inputs), bool(varying)
        self._fixed = free_dimensions(outline, inputs, varying)
        self._options = functools.partial(session_options, setup.threads, self._fixed)
        self._providers: List[Any] = ["CPUExecutionProvider"]
        self._gpu, self._placement = setup.gpu, Placement()
        self._threads: Optional[int] = None  # On a GPU, the driver's would be counted too.
        if setup.gpu is None:
            self._session, self._threads = open_counting_threads(path, self._options())
        else:
            self._open_on_gpu(setup, outline)
        self._memory = ("cpu", 0) if setup.gpu is None else ("cuda", setup.gpu)
        self._dtypes = {name: array.dtype for name, array in fitted.items()}
        self._loading = loading_code(setup.threads, self._fixed, self._providers)
        self._place(fitted)
        if outline.is_random:  # Each call may give outputs of another size.
            self.setup = self._bind_again
        self._profiled: Any = None
        self._trace: Optional[IO[bytes]] = None

    def _place(self, fitted: Arrays) -> None:
        self._inputs = {name: _copy_to(self._memory, array) for name, array in fitted.items()}
        self._binding = self._bind(self._session, self._session.io_binding())
        self.run = functools.partial(self._session.run_with_iobinding, self._binding)
        vars(self.run)["inputs"] = self._inputs  # They must live as long as it does.

    def _open_on_gpu(self, setup: WorkerSetup, outline: GraphOutline) -> None:
        load_cuda()
        # Only tensor cores gain from that layout.
        channels_last = outline.has("Conv") and (setup.tf32 or self._precision.dtype == "float16")
        provider = cuda_provider(setup, channels_last)
        self._session = open_session(self._path, self._options(), provider)
        self._placement = read_placement(self._session)
        self._providers.insert(0, provider)
        self._route += ", CUDA provider" + (", channels last" if channels_last else "")

    def _bind(self, session: Any, binding: Any) -> Any:
        """Needed again for new values: binding copies an input that another device consumes.

        The next call allocates the outputs, at a size that may depend on those. Later ones reuse.
        """
        for name, value in self._inputs.items():
            binding.bind_ortvalue_input(name, value)
        for output in session.get_outputs():
            binding.bind_output(output.name, *self._memory)
        return binding

    def _bind_again(self) -> Tuple[()]:
        self._bind(self._session, self._binding)
        return ()

    def refill(self, inputs: Arrays) -> None:
        fitted = {name: np.asarray(inputs[name], own, "C") for name, own in self._dtypes.items()}
        if self._varies:
            self._place(fitted)
        else:
            for name, value in self._inputs.items():
                value.update_inplace(fitted[name])
            self._bind(self._session, self._binding)
        if self._gpu is not None:
            self._binding.synchronize_inputs()

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [np.array(value.numpy()) for value in self._binding.get_outputs()]

    def facts(self) -> RunFacts:
        (dtype, converted, fall_backs), placement = self._precision, self._placement
        return RunFacts(
            self._route,
            "graph",
            "tf32" if placement.tf32 and dtype == "float32" else dtype,
            self._threads,
            converted,
            fall_backs=fall_backs + [f"{n} {name} on the CPU" for name, n in placement.on_cpu],
            device=placement.device,
            on_cpu=[name for name, _ in placement.on_cpu],
            is_calibrated=self._is_static,
            loading=self._loading,
        )

    def profile(self) -> None:
        if self._gpu is not None:
            return  # Its released builds lack CUPTI, so their profiler times only the launches.
        if self._profiled is None:
            self._start_profiling()
        self._profiled.run_with_iobinding(self._bind(self._profiled, self._profiled.io_binding()))

    def _start_profiling(self) -> None:
        """A session is profiled for all of its life or not at all, so this opens a second."""
        options = self._options()
        # The open trace outlives its folder, so a worker that is killed leaves nothing behind.
        with tempfile.TemporaryDirectory(prefix="dlbench-") as folder:
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(folder, "trace")
            self._profiled = open_session(self._path, options)
            [name] = os.listdir(folder)
            self._trace = open(os.path.join(folder, name), "rb")  # noqa: SIM115
        for _ in range(_WARMING_CALLS):
            self.profile()

    def operators(self) -> List[Dict[str, float]]:
        if self._trace is None:
            return []
        self._profiled.end_profiling()
        with self._trace as trace:
            self._profiled = self._trace = None
            return operator_times(json.load(trace))[_WARMING_CALLS:]


def _copy_to(memory: Tuple[str, int], array: np.ndarray) -> Any:
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type, *memory)
    value.update_inplace(array)
    return value


RUNNER = OnnxRuntimeRunner
