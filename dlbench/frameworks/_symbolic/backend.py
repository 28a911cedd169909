"""Tensors are shared variables, and a call is one compiled function."""

import abc
import os
import sys
from typing import Any, Callable, List, Sequence, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Backend, Call, Route, Tensor
from dlbench.specs.settings import KernelJob

Updates = List[Tuple[Tensor, Tensor]]


def cache_flags() -> List[str]:
    """Gives the flags that keep compiled code inside one of dlbench's environments."""
    folder = os.path.join(sys.prefix, "dlbench-cache")
    usable = os.access(folder, os.W_OK) and not set(folder) & set(",'\"")
    return [f"base_compiledir={folder}"] if usable else []


class SymbolicBackend(Backend, abc.ABC):
    library: Any

    def place(self, array: np.ndarray, dtype: str) -> Tensor:
        if dtype in ("float16", "bfloat16"):
            raise Unsupported(f"{self.plain_cpu} has no {dtype} kernels for the CPU")
        return self.library.shared(array.astype(dtype, "C"), borrow=True)

    def refill(self, tensor: Tensor, array: np.ndarray) -> Tensor:
        tensor.set_value(array.astype(tensor.dtype, "C"), borrow=True)
        return tensor

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return np.array(tensor.get_value(borrow=True) if hasattr(tensor, "get_value") else tensor)

    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        return "cpu", str(tensor.dtype)

    def require_compiled(self, execution: str) -> None:
        if execution != "compiled":
            raise Unsupported(f"{self.plain_cpu} always compiles, and has no {execution} mode")

    def compile(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], updates: Updates
    ) -> Callable[..., List[np.ndarray]]:
        kept = [self.library.Out(output, borrow=True) for output in outputs]
        function = self.library.function(list(inputs), kept, updates=updates)
        function.trust_input = True
        return function  # type: ignore[no-any-return]

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        self.require_compiled(execution)
        names, tensors, learned = arguments
        results = route.forward(*(tensors[:-1] if job.backward else tensors))
        y, *state = results if route.returns else [results]
        outputs = [y]
        if job.backward:
            known = {y: self.like(tensors[-1], y)}
            outputs += self.library.grad(None, [tensors[n] for n in learned], known_grads=known)
        updates = list(zip([tensors[names.index(name)] for name in route.returns], state))
        return Call(self.compile([], outputs, updates), arguments.name_outputs, lambda: execution)

    def like(self, tensor: Tensor, other: Tensor) -> Tensor:
        """Declares `tensor` to broadcast along the same axes as `other`."""
        return other.type.filter_variable(tensor)
