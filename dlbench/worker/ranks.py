"""A worker as one rank among several."""

import faulthandler
import gc
import importlib
import signal
import socket
import time
from typing import TYPE_CHECKING, Callable, Dict, List, Optional

from dlbench.frameworks.backend import Backend
from dlbench.frameworks.collective import Collective, Membership
from dlbench.worker import protocol

if TYPE_CHECKING:
    from dlbench.native import Loop


class Joining:
    """Holds a port from the moment that it is named until the engine takes it."""

    def __init__(self, address: str) -> None:
        self._reserved, spare = socket.socket(), socket.socket()
        self._reserved.bind((address, 0))
        with spare:
            spare.bind((address, 0))
            self.ports = protocol.Listens(self._reserved.getsockname()[1], spare.getsockname()[1])

    def join(self, backend: Backend, framework: str, membership: Membership) -> Collective:
        faulthandler.register(signal.SIGUSR1)  # So that a rank that hangs can say where.
        module = importlib.import_module(f"dlbench.frameworks.{framework}.collective")
        collective: Collective = module.COLLECTIVE(backend, membership, self._reserved)
        collective.barrier()
        return collective


def time_each(
    loop: "Loop", collective: Collective, call: Callable[[], object], count: int
) -> List[int]:
    """Single calls, each of which all ranks begin together."""
    times_ns = []
    for _ in range(count):
        collective.barrier()
        times_ns += loop.sample(call, collective.backend.wait, 1, 1)
    return times_ns


def take_shared_turn(
    loop: "Loop",
    collective: Collective,
    call: Callable[[], object],
    request: protocol.Sample,
    others: Optional[Dict[str, Callable[[], object]]] = None,
) -> protocol.Sampled:
    """Times `call` back to back, and then as many single calls of each of the `others`."""
    gc.disable()
    try:
        collective.barrier()
        cpu_start = time.process_time()
        wall_ns = loop.sample(call, collective.backend.wait, request.calls, request.blocks)
        cpu_ns = round((time.process_time() - cpu_start) * 1e9)
        count = request.calls * request.blocks
        phases = {
            name: time_each(loop, collective, own, count) for name, own in (others or {}).items()
        }
    finally:
        gc.enable()
    return protocol.Sampled(wall_ns, cpu_ns, [], phases)
