"""CNTK: a kernel's first argument is its input, and the others are parameters."""

from typing import Any, Callable, Dict, List, Optional, Tuple

import cntk
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Backend, Call, Route, Settings, Tensor
from dlbench.frameworks.threadpools import loaded_pools
from dlbench.specs.settings import KernelJob, WorkerSetup


class Held:
    """A tensor that CNTK may own by now."""

    def __init__(
        self, read: Callable[[], Any], write: Optional[Callable[[Any], None]] = None
    ) -> None:
        self.read, self.write = read, write


def require_support(dtype: str, execution: str) -> None:
    if dtype in ("float16", "bfloat16"):
        raise Unsupported(f"CNTK has no {dtype} kernels for the CPU")
    if execution != "graph":
        raise Unsupported(f"CNTK runs a graph, and has no {execution} mode")


def as_value(array: np.ndarray) -> Any:
    """Wraps an array's own memory, which the caller must keep alive."""
    return cntk.Value(cntk.NDArrayView.from_dense(array, cntk.cpu(), borrow=True))


def values_of(value: Any) -> np.ndarray:
    return np.array(cntk.cntk_py.Value.data(value).to_ndarray())


class CntkBackend(Backend):
    plain_cpu = "CNTK"

    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(setup)
        cntk.try_set_default_device(cntk.cpu())
        cntk.cntk_py.set_max_num_cputhreads(setup.threads)

    def settings(self) -> Settings:
        threads = [pool.threads for pool in loaded_pools() if pool.library == "OpenMP"]
        return Settings(cntk.__version__, max(threads, default=None), True, "MKL")

    def place(self, array: np.ndarray, dtype: str) -> Tensor:
        require_support(dtype, "graph")
        return array.astype(dtype, "C")

    def refill(self, tensor: Tensor, array: np.ndarray) -> Tensor:
        if isinstance(tensor, Held) and tensor.write:
            tensor.write(array)
        else:
            tensor[...] = array
        return tensor

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return np.array(tensor.read() if isinstance(tensor, Held) else tensor)

    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        return "cpu", self.fetch(tensor).dtype.name

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        """A route's `forward` first gets the input's shape, and returns that variable and y."""
        require_support(job.dtype, execution)
        names, tensors, learned = arguments
        variables = []
        for index in range(1, len(tensors) - job.backward):
            variables.append(holder(tensors[index], names[index] in ("mean", "variance")))
            tensors[index] = _held(variables[-1])
        x, y = route.forward(tensors[0].shape, *variables)
        given, outputs = {x: as_value(tensors[0])}, [y.output]
        wanted = [[x, *variables][index] for index in learned]
        keep = set(outputs) if job.backward or route.training else None
        dy = {y.output: as_value(tensors[-1])} if job.backward else {}

        def run() -> List[Any]:
            state, results = y.forward(given, outputs, keep, as_numpy=False)
            gradients = y.backward(state, dy, set(wanted), as_numpy=False) if dy else {}
            return [results[y.output], *(gradients[item] for item in wanted)]

        def named(results: List[Any]) -> Dict[str, Tensor]:
            return arguments.name_outputs(list(map(values_of, results)))

        return Call(run, named, lambda: "graph")


def holder(array: np.ndarray, is_state: bool) -> Any:
    if is_state:
        return cntk.constant(array, dtype=array.dtype)
    return cntk.parameter(array.shape, array, array.dtype)


def _held(variable: Any) -> Held:
    def write(array: np.ndarray) -> None:
        variable.value = array.astype(variable.dtype, "C")

    return Held(lambda: variable.value, write)


BACKEND = CntkBackend
