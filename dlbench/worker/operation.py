"""One kernel case, placed in a framework and ready to be timed."""

import importlib
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Tuple

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Arrays, Backend, Call, Route, Tensor
from dlbench.specs.kernel import all_inputs
from dlbench.specs.settings import ITEM_BYTES, Job
from dlbench.specs.tensors import Values

if TYPE_CHECKING:
    from dlbench.specs.kernel import Spec


class KernelOperation:
    def __init__(self, backend: Backend, framework: str, name: str, spec: "Spec", job: Job) -> None:
        kernels = importlib.import_module(f"dlbench.frameworks.{framework}.kernels")
        if not hasattr(kernels, name):
            raise Unsupported(f"dlbench has no {name} kernel for {framework}")
        self.job = job
        self.route: Route = getattr(kernels, name)(spec, job, backend.setup)
        self.execution = job.execution or self.route.execution
        self._backend = backend
        self._inputs = all_inputs(spec, job.backward)
        self._arguments = Arguments([], [], [])
        self._call: Optional[Call] = None

    def load(self, pools: Arrays) -> None:
        """Places the inputs or, once they are placed, gives the same tensors new values."""
        arrays = self.route.pack(
            {name: Values(pools[name], item.shape).expand() for name, item in self._inputs.items()}
        )
        names, tensors, learned = self._arguments
        if names:
            tensors[:] = map(self._backend.refill, tensors, [arrays[name] for name in names])
            return
        for name in sorted(arrays, key=lambda name: name == "dy"):
            if self.job.backward and not self._is_state(name):
                learned.append(len(names))
            wide = name in self.route.wide and ITEM_BYTES[self.job.dtype] < 4
            names.append(name)
            tensors.append(
                self._backend.place(arrays[name], "float32" if wide else self.job.storage)
            )

    def call(self) -> Call:
        if self._call is None:
            self._call = self._backend.build(self.route, self.job, self.execution, self._arguments)
        return self._call

    def read(self, result: Any, wanted: List[str]) -> Tuple[Arrays, str, str]:
        """The outputs of a call in the spec's layout, and the device and dtype they were in."""
        outputs: Dict[str, Tensor] = {
            name: tensor
            for name, tensor in self.call().outputs(result).items()
            if tensor is not None
        }
        # If any output fell back to another device, that is the device to report.
        devices = {self._backend.placement(tensor)[0] for tensor in outputs.values()}
        device = min(devices, key=lambda device: device == self._backend.setup.device)
        dtype = self._backend.placement(outputs["y"])[1]
        for name, tensor in zip(self._arguments.names, self._arguments.tensors):
            if name in wanted:
                outputs.setdefault(name, tensor)
        arrays = {name: self._backend.fetch(tensor) for name, tensor in outputs.items()}
        return self.route.unpack(arrays), device, dtype

    def _is_state(self, name: str) -> bool:
        return name in self._inputs and self._inputs[name].state
