"""Tensors are NumPy arrays, and a kernel is a graph that the runtime loads as it would a user's."""

import abc
from typing import Callable, NamedTuple, Optional, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.graph import Graph, Value
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.frameworks.backend import Arguments, Backend, Call, Route, Tensor
from dlbench.specs.settings import KernelJob


class RunnerOutput(NamedTuple):
    """The one output of a runner's last call, which lies in the runtime's own buffer."""

    runner: OnnxRunner
    result: object


class OnnxBackend(Backend, abc.ABC):
    runner: Callable[..., OnnxRunner]
    dtypes: Tuple[str, ...]  # Of dlbench's own kernels and models.

    def require_forward_graph(self, backward: bool, execution: Optional[str], dtype: str) -> None:
        if backward:
            raise Unsupported(f"{self.plain_cpu} runs forward only, with no gradients or training")
        if execution not in (None, "graph"):
            raise Unsupported(f"{self.plain_cpu} always runs a graph, and has no {execution} mode")
        if dtype not in self.dtypes:
            raise Unsupported(
                f"{self.plain_cpu} runs built-in kernels and models in "
                f"{' or '.join(self.dtypes)}, and not in {dtype}"
            )

    def place(self, array: np.ndarray, dtype: str) -> np.ndarray:
        # For bfloat16, a runtime takes float32 and narrows it itself.
        return array.astype("float32" if dtype == "bfloat16" else dtype, "C")

    def refill(self, tensor: np.ndarray, array: np.ndarray) -> np.ndarray:
        return array.astype(tensor.dtype, "C")

    def adopt(self, array: np.ndarray) -> np.ndarray:
        return array

    def fetch(self, tensor: Tensor) -> np.ndarray:
        if isinstance(tensor, RunnerOutput):
            return tensor.runner.outputs(tensor.result)[0]
        return np.asarray(tensor)

    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        if isinstance(tensor, RunnerOutput):
            return "cpu", tensor.runner.facts().dtype
        return "cpu", tensor.dtype.name

    def load(self, output: Value, dtype: str) -> OnnxRunner:
        """The graph that computes `output`, with the values that its inputs came with."""
        graph = output.graph
        with graph.saved(output, "float64" if dtype == "float64" else "float32") as path:
            return self.runner(self, path, dtype, graph.inputs)

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        self.require_forward_graph(job.backward, execution, job.dtype)
        kernel = _Kernel(self, route, job.dtype, arguments)
        return Call(
            kernel.run, lambda result: {"y": RunnerOutput(kernel.runner, result)}, lambda: "graph"
        )


class _Kernel:
    """Weights are constants of its graph, so new ones need a new graph."""

    def __init__(
        self, backend: OnnxBackend, route: Route, dtype: str, arguments: Arguments
    ) -> None:
        self._backend, self._route, self._dtype = backend, route, dtype
        self._names, self._tensors = arguments.names, arguments.tensors
        self._first = self._tensors[0]
        self._output = self._trace()
        self.runner = backend.load(self._output, dtype)

    def _trace(self) -> Value:
        output: Value = self._route.forward(*map(Graph().input, self._names, self._tensors))
        return output

    def run(self) -> object:
        if self._tensors[0] is not self._first:
            self._take_new_values()
        return self.runner.run()

    def _take_new_values(self) -> None:
        self._first, output = self._tensors[0], self._trace()
        inputs = output.graph.inputs
        self.runner.refill(inputs)
        # The check that follows would never see the graph that was timed. So that one stays, and
        # fails the check, unless it answers the new inputs as a fresh copy of it does.
        self._output.graph.inputs = inputs
        if len(inputs) < len(self._names) and self._agrees_with_a_fresh_copy():
            self._output, self.runner = output, self._backend.load(output, self._dtype)

    def _agrees_with_a_fresh_copy(self) -> bool:
        runners = self.runner, self._backend.load(self._output, self._dtype)
        timed, fresh = (runner.outputs(runner.run())[0] for runner in runners)
        return bool(np.abs(timed - fresh).max() <= 1e-5 * np.abs(fresh).max())
