"""One kernel case, placed in a framework and ready to be timed."""

import contextlib
import importlib
from typing import (
    Any,
    Callable,
    Container,
    Dict,
    Iterator,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Arrays, Call, Route, Tensor
from dlbench.specs.kernel import Spec, all_inputs, omitted
from dlbench.specs.settings import ITEM_BYTES, KernelJob
from dlbench.specs.tensors import Input, KernelOutput, Selection, Values, select
from dlbench.worker.operation import Called, Context, Operation

_VARIANTS = {
    "batched_gemm": "batched GEMM",
    "unevenly_padded_conv": "convolution with more padding on one side",
    "self_gated_activation": "GELU or SiLU",
    "attention_by_backend": "choice of attention's back end",
}


class LoadKernel(NamedTuple):
    name: str
    spec: Spec
    job: KernelJob

    def load(self, context: Context) -> "KernelOperation":
        return KernelOperation(context, *self)


class KernelCalled(NamedTuple):
    called: Called
    outputs: Dict[str, KernelOutput]
    usual_execution: str  # When the case names none.


class VerifyKernel(NamedTuple):
    """Loads the inputs and calls once. The reply has the `wanted` part of each output."""

    pools: Arrays
    wanted: Dict[str, Selection]

    def answer(self, operation: "KernelOperation") -> KernelCalled:
        return operation.verify(*self)


class KernelOperation(Operation):
    def __init__(self, context: Context, name: str, spec: Spec, job: KernelJob) -> None:
        super().__init__(context)
        framework, backend, self.cold_cache = self.framework, self.backend, job.cold_cache
        kernels = importlib.import_module(f"dlbench.frameworks.{framework}.kernels")
        name = getattr(spec, "variant", name)
        if not hasattr(kernels, name):
            lacking = _VARIANTS.get(name, name + " kernel")
            raise Unsupported(f"dlbench has no {lacking} for {framework}")
        if job.weights_only and not backend.skips_gradients:
            raise Unsupported(f"dlbench has no weights pass for {framework}")
        self.job, self.omitted = job, omitted(spec, job)
        self.route: Route = getattr(kernels, name)(spec, job, backend.setup)
        self.execution = job.execution or self.route.execution
        self._inputs = all_inputs(spec, job.backward)
        self._arguments = Arguments([], [], [])
        self._adopted: Set[str] = set()
        self._call: Optional[Call] = None

    def timed_call(self) -> Callable[[], object]:
        return self._built().run

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        with self.route.around(), super().timing():
            yield

    def call_once(self) -> Tuple[Any, int]:
        with self.route.around():
            return super().call_once()

    def _route_name(self) -> str:
        route, tensors = self.route, self._arguments.tensors
        if route.read_back is None:
            return route.name
        with route.around():
            return route.name + route.read_back(*(tensors[:-1] if self.job.backward else tensors))

    def verify(self, pools: Arrays, wanted: Dict[str, Selection]) -> KernelCalled:
        self.place(
            {
                name: Values(pools[name], tensor.shape).expand()
                for name, tensor in self._inputs.items()
            }
        )
        self.wait()
        result, elapsed_ns = self.call_once()
        call, route = self._built(), self.route
        found = self._returned(result)
        name = self._route_name()
        called = self.called(elapsed_ns, name, call.execution(), found["y"], *found.values())
        arrays = self.fetch_outputs(result, wanted)
        outputs = {name: _output(arrays[name], wanted[name]) for name in wanted if name in arrays}
        return KernelCalled(called, outputs, route.execution)

    def _returned(self, result: object) -> Dict[str, Tensor]:
        return {
            name: output
            for name, output in self._built().outputs(result).items()
            if output is not None
        }

    def placed_outputs(self, result: object, wanted: Container[str]) -> Dict[str, Tensor]:
        """Gives the outputs that a call returned, and the `wanted` inputs that it may update."""
        found = self._returned(result)
        for name, tensor in zip(self._arguments.names, self._arguments.tensors):
            if name in wanted or name in self.route.updated:
                found.setdefault(name, tensor)
        return found

    def fetch_outputs(self, result: object, wanted: Container[str]) -> Arrays:
        found = self.placed_outputs(result, wanted)
        return self.route.unpack({name: self.backend.fetch(own) for name, own in found.items()})

    def adopt(self, inputs: Dict[str, Tensor]) -> bool:
        """Takes the framework's own tensors as they are, unless the route needs wider ones."""
        if self.route.wide and ITEM_BYTES[self.job.dtype] < 4:
            return False
        for name in sorted(inputs, key=lambda name: name == "dy"):
            self._add(name, inputs[name])
        return True

    def _add(self, name: str, tensor: Tensor) -> None:
        names, tensors, learned = self._arguments
        is_learned = self._inputs.get(name, Input(())).learned  # A route may add arguments.
        if self.job.backward and is_learned and "d" + name != self.omitted:
            learned.append(len(names))
        names.append(name)
        tensors.append(tensor)

    def place(self, inputs: Arrays, shared: Sequence[np.ndarray] = ()) -> None:
        """Places the inputs or, once they are placed, gives the same tensors new values.

        A tensor is made over the memory of a `shared` array where it can be, and then follows it.
        """
        arrays = self.route.pack(inputs)
        names, tensors, _ = self._arguments
        if names:
            for index, name in enumerate(names):
                if name not in self._adopted:
                    tensors[index] = self.backend.refill(tensors[index], arrays[name])
            return
        for name in sorted(arrays, key=lambda name: name == "dy"):
            wide = name in self.route.wide and ITEM_BYTES[self.job.dtype] < 4
            is_index = name in self._inputs and self._inputs[name].below
            dtype = "int64" if is_index else "float32" if wide else self.job.storage
            array = arrays[name]
            if array.dtype.name == dtype and any(
                np.may_share_memory(array, other) for other in shared
            ):
                self._adopted.add(name)
                self._add(name, self.backend.adopt(array))
            else:
                self._add(name, self.backend.place(array, dtype))

    @property
    def follows_its_arrays(self) -> bool:
        return self._adopted == set(self._arguments.names)

    def _built(self) -> Call:
        if self._call is None:
            self._call = self.backend.build(self.route, self.job, self.execution, self._arguments)
        return self._call


def _output(array: np.ndarray, selection: Selection) -> KernelOutput:
    try:
        values = select(array, selection[: array.ndim])
    except IndexError:
        values = np.empty(0)  # The shape is wrong, and the coordinator will say so.
    return KernelOutput(np.asarray(values), array.shape, bool(np.isfinite(array).all()))
