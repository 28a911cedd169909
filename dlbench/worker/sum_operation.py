"""An all-reduce, and its check."""

from typing import TYPE_CHECKING, Any, Callable, List, Optional

import numpy as np

from dlbench.frameworks.backend import Backend, Tensor
from dlbench.worker import protocol
from dlbench.worker.operation import Operation, Reply
from dlbench.worker.ranks import take_shared_turn

if TYPE_CHECKING:
    from dlbench.native import Loop

_PERIOD = 65521  # A prime, so that no misplaced chunk lands on its own values.


class SumOperation(Operation):
    def __init__(
        self, backend: Backend, loop: "Loop", framework: str, request: protocol.Reduce
    ) -> None:
        super().__init__(backend, loop)
        assert backend.collective is not None
        self._collective, self._request = backend.collective, request
        self._values: List[Tensor] = []
        self._call: Optional[Callable[[], Tensor]] = None

    def timed_call(self) -> Callable[[], Tensor]:
        assert self._call is not None
        return self._call

    def sample(self, request: protocol.Sample) -> protocol.Sampled:
        return take_shared_turn(self.loop, self._collective, self.timed_call(), request)

    def _spread(self, pattern: np.ndarray) -> np.ndarray:
        return np.resize(pattern.astype(self._request.dtype), self._request.elements)

    def answer(self, request: Any, tensors: protocol.Tensors) -> Reply:
        """Small whole numbers sum exactly, in any order. Each rank checks every element."""
        backend, membership = self.backend, self._collective.membership
        random = np.random.RandomState([*divmod(request.seed, 2**32), request.trial])
        patterns = random.randint(1, 8, (membership.size, min(_PERIOD, self._request.elements)))
        own = self._spread(patterns[membership.rank])
        if self._values:
            self._values[0] = backend.refill(self._values[0], own)
        else:
            self._values.append(backend.place(own, self._request.dtype))
        del own
        self._collective.barrier()
        start = self.loop.now_ns()
        self._call = self._call or self._collective.summing(self._values)
        result = self._call()
        self.wait()
        elapsed_ns = self.loop.now_ns() - start
        wrong = np.count_nonzero(backend.fetch(result) != self._spread(patterns.sum(0)))
        called = protocol.Called(
            elapsed_ns,
            self._collective.route,
            "eager",
            *backend.placement(result),
            shapes={},
            finite={},
            peak_resident_bytes=self.peak_resident_bytes,
            fault=f"{wrong:,} elements of the sum are wrong" if wrong else None,
        )
        # A sum in place would otherwise grow to infinity while it is timed.
        self._values[0] = backend.refill(self._values[0], self._spread(np.zeros(1)))
        return called, {}
