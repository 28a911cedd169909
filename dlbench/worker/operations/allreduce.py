"""An all-reduce, and its check."""

from typing import List, NamedTuple, Optional

import numpy as np

from dlbench.frameworks.backend import Tensor
from dlbench.worker.operation import Action, Called, Context, Operation, Sample, Sampled
from dlbench.worker.ranks import sample_with_ranks

_PERIOD = 65521  # A prime, so that no misplaced chunk lands on its own values.


class LoadAllReduce(NamedTuple):
    elements: int
    dtype: str

    def load(self, context: Context) -> "AllReduceOperation":
        return AllReduceOperation(context, self)


class Summed(NamedTuple):
    called: Called
    wrong_elements: int


class VerifySum(NamedTuple):
    seed: int
    number: int

    def answer(self, operation: "AllReduceOperation") -> Summed:
        return operation.verify(*self)


class AllReduceOperation(Operation):
    def __init__(self, context: Context, request: LoadAllReduce) -> None:
        super().__init__(context)
        assert self.backend.collective is not None
        self._collective, self._request = self.backend.collective, request
        self._values: List[Tensor] = []
        self._call: Optional[Action] = None

    def timed_call(self) -> Action:
        self._call = self._call or self._collective.summing(self._values)
        return self._call

    def sample(self, request: Sample) -> Sampled:
        return sample_with_ranks(self, request, {})

    def _spread(self, pattern: np.ndarray) -> np.ndarray:
        return np.resize(pattern.astype(self._request.dtype), self._request.elements)

    def verify(self, seed: int, number: int) -> Summed:
        """Small whole numbers sum exactly, in any order. Each rank checks every element."""
        backend, membership = self.backend, self._collective.membership
        random = np.random.RandomState([*divmod(seed, 2**32), number])
        patterns = random.randint(1, 8, (membership.size, min(_PERIOD, self._request.elements)))
        values = self._spread(patterns[membership.rank])
        if self._values:
            self._values[0] = backend.refill(self._values[0], values)
        else:
            self._values.append(backend.place(values, self._request.dtype))
        del values
        self._collective.barrier()
        result, elapsed_ns = self.call_once()
        wrong = np.count_nonzero(backend.fetch(result) != self._spread(patterns.sum(0)))
        called = self.called(elapsed_ns, self._collective.route, "eager", result)
        # A sum in place would otherwise grow to infinity while it is timed.
        self._values[0] = backend.refill(self._values[0], self._spread(np.zeros(1)))
        return Summed(called, int(wrong))
