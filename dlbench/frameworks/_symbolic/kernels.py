"""The routes that both libraries have operators for."""

from typing import Any, List, Optional

from dlbench.frameworks.backend import Route, Tensor
from dlbench.frameworks.cells import Operators, advance, states_of
from dlbench.frameworks.layouts import transposed
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.settings import KernelJob, WorkerSetup


class Kernels:
    def __init__(self, tensor: Any, sigmoid: Any, scan: Any) -> None:
        """Takes the library's parts. `scan` returns its outputs alone."""
        self.tensor, self.sigmoid, self._scan = tensor, sigmoid, scan

    def gemm(self, spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
        def forward(a: Tensor, b: Tensor) -> Tensor:
            return self.tensor.dot(a.T if spec.transpose_a else a, b.T if spec.transpose_b else b)

        return Route("tensor.dot", forward, execution="compiled")

    def recur(
        self,
        cell: str,
        hidden: int,
        x: Tensor,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor,
        b_hh: Optional[Tensor] = None,
    ) -> Tensor:
        """The matrices are (inputs, gates)."""
        tensor, count = self.tensor, states_of(cell)

        def split(gates: Tensor, parts: int) -> List[Tensor]:
            return [gates[:, n * hidden : (n + 1) * hidden] for n in range(parts)]

        def step(from_input: Tensor, *rest: Tensor) -> List[Tensor]:
            state, (matrix, *bias) = rest[:count], rest[count:]
            from_state = sum(bias, tensor.dot(state[0], matrix))
            operators = Operators(self.sigmoid, tensor.tanh, split)
            return advance(operators, cell, from_input, from_state, state)

        zeros = tensor.zeros((x.shape[1], w_hh.shape[0]), x.dtype)
        fixed = [w_hh] if b_hh is None else [w_hh, b_hh]
        states = self._scan(step, [tensor.dot(x, w_ih) + b_ih], [zeros] * count, fixed)
        return states[0] if count > 1 else states

    def rnn(self, spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
        def forward(*given: Tensor) -> Tensor:
            return self.recur(spec.cell, spec.hidden, *given)

        pack, unpack = transposed({"w_ih": (1, 0), "w_hh": (1, 0)})
        return Route("scan", forward, pack, unpack, "compiled")
