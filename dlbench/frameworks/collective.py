"""What a worker needs from a framework's own distributed engine."""

import abc
import socket
from typing import Callable, Dict, List, NamedTuple

import numpy as np

from dlbench.frameworks.backend import Backend, Tensor

# The coordinator keeps the deadlines. An engine's own must not fire while its ranks are stopped.
FOREVER_S = 20 * 24 * 3600


class Membership(NamedTuple):
    """One rank's place among all."""

    rank: int
    addresses: List[str]  # Of each rank.
    ports: List[int]  # That each rank has reserved.
    interface: str  # That has this rank's address.

    @property
    def size(self) -> int:
        return len(self.addresses)


class Helper(NamedTuple):
    """A process that an engine needs beside its ranks. It runs in the framework's import."""

    name: str
    beside: int  # The rank whose host it shares.
    variables: Dict[str, str]


class Collective(abc.ABC):
    """Joins the other ranks, for the rest of the process's life."""

    route: str
    kind = "all-reduce"

    def __init__(self, backend: Backend, membership: Membership, reserved: socket.socket) -> None:
        """`reserved` is bound to this rank's port. It must be used or closed."""
        self.backend, self.membership = backend, membership
        self._meet: List[Callable[[], Tensor]] = []

    @abc.abstractmethod
    def summing(self, values: List[Tensor]) -> Callable[[], Tensor]:
        """A call that gives the sum, over all ranks, of what `values[0]` then is."""

    def barrier(self) -> None:
        if not self._meet:
            self._meet.append(self.summing([self.backend.place(np.zeros(1), "float32")]))
        self.backend.fetch(self._meet[0]())
