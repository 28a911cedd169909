"""One kernel case, placed in a framework and ready to be timed."""

import importlib
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Arrays, Backend, Call, Route, Tensor
from dlbench.specs.kernel import all_inputs, from_json, omitted
from dlbench.specs.settings import ITEM_BYTES, Job
from dlbench.specs.tensors import Input, Values, select
from dlbench.worker import protocol
from dlbench.worker.operation import Operation, Reply

if TYPE_CHECKING:
    from dlbench.native import Loop


class KernelOperation(Operation):
    def __init__(
        self, backend: Backend, loop: "Loop", framework: str, request: protocol.Prepare
    ) -> None:
        name, spec, job = request.kernel, from_json(request.kernel, request.spec), Job(*request.job)
        super().__init__(backend, loop, job.cold_cache)
        kernels = importlib.import_module(f"dlbench.frameworks.{framework}.kernels")
        if not hasattr(kernels, name):
            raise Unsupported(f"dlbench has no {name} kernel for {framework}")
        if job.weights_only and not backend.skips_gradients:
            raise Unsupported(f"dlbench has no weights pass for {framework}")
        self.job, self._omitted = job, omitted(spec, job)
        self.route: Route = getattr(kernels, name)(spec, job, backend.setup)
        self.execution = job.execution or self.route.execution
        self._inputs = all_inputs(spec, job.backward)
        self._arguments = Arguments([], [], [])
        self._call: Optional[Call] = None

    def timed_call(self) -> Callable[[], object]:
        return self._built().run

    def answer(self, request: protocol.Verify, tensors: protocol.Tensors) -> Reply:
        self._load({key[6:]: pool for key, pool in tensors.items() if key[:6] == "input/"})
        self.wait()
        start = self.loop.now_ns()
        result = self.timed_call()()
        self.wait()
        elapsed_ns = self.loop.now_ns() - start

        arrays, device, dtype = self._read(result, request.outputs)
        arrays = {name: arrays[name] for name in request.outputs if name in arrays}
        called = protocol.Called(
            elapsed_ns,
            self.route.name,
            self._built().execution(),
            device,
            dtype,
            shapes={name: list(array.shape) for name, array in arrays.items()},
            finite={name: bool(np.isfinite(array).all()) for name, array in arrays.items()},
            peak_resident_bytes=self.peak_resident_bytes,
            usual_execution=self.route.execution,
        )
        return called, {name: _selected(name, array, tensors) for name, array in arrays.items()}

    def _load(self, pools: Arrays) -> None:
        """Places the inputs or, once they are placed, gives the same tensors new values."""
        arrays = self.route.pack(
            {name: Values(pools[name], item.shape).expand() for name, item in self._inputs.items()}
        )
        names, tensors, learned = self._arguments
        if names:
            tensors[:] = map(self.backend.refill, tensors, [arrays[name] for name in names])
            return
        for name in sorted(arrays, key=lambda name: name == "dy"):
            tensor = self._inputs.get(name, Input(()))  # A route may add arguments of its own.
            if self.job.backward and tensor.learned and "d" + name != self._omitted:
                learned.append(len(names))
            wide = name in self.route.wide and ITEM_BYTES[self.job.dtype] < 4
            dtype = "int64" if tensor.below else "float32" if wide else self.job.storage
            names.append(name)
            tensors.append(self.backend.place(arrays[name], dtype))

    def _built(self) -> Call:
        if self._call is None:
            self._call = self.backend.build(self.route, self.job, self.execution, self._arguments)
        return self._call

    def _read(self, result: Any, wanted: List[str]) -> Tuple[Arrays, str, str]:
        """The outputs of a call in the spec's layout, and the device and dtype they were in."""
        outputs: Dict[str, Tensor] = {
            name: tensor
            for name, tensor in self._built().outputs(result).items()
            if tensor is not None
        }
        device = self.device_of(outputs.values())
        dtype = self.backend.placement(outputs["y"])[1]
        for name, tensor in zip(self._arguments.names, self._arguments.tensors):
            if name in wanted or name in self.route.updated:
                outputs.setdefault(name, tensor)
        arrays = {name: self.backend.fetch(tensor) for name, tensor in outputs.items()}
        return self.route.unpack(arrays), device, dtype


def _selected(name: str, array: np.ndarray, tensors: protocol.Tensors) -> np.ndarray:
    selection: List[Optional[np.ndarray]] = [
        tensors.get(f"select/{name}/{axis}") for axis in range(array.ndim)
    ]
    try:
        return select(array, selection)
    except IndexError:
        return np.empty(0)  # The shape is wrong, and the coordinator will say so.
