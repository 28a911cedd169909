"""What a server holds for its clients, within its limits."""

import contextlib
import secrets
import socket
import threading
from typing import Callable, Dict, Iterator, List, Optional

from dlbench.errors import Unavailable
from dlbench.frameworks.backend import Backend
from dlbench.specs.transfer import Listening, Transfer
from dlbench.transfer import wire
from dlbench.transfer.ends import TransferEnd

MOST_LANES = 512


class Lane:
    def __init__(self, end: TransferEnd) -> None:
        self.end = end
        self.handler: object = None  # gRPC's, once it has been called.
        self.channel: Optional[socket.socket] = None  # Its plain connection, once there is one.


class Sessions:
    def __init__(
        self,
        backend: Backend,
        listening: Listening,
        now: Callable[[], int],
        on_idle: Callable[[], None],
    ) -> None:
        self._on_idle = on_idle
        self.lanes: Dict[str, Lane] = {}
        self._backend, self._listening, self._now = backend, listening, now
        self._held: List[Transfer] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def hold(self, spec: Transfer) -> Iterator[List[str]]:
        """The ids of its lanes. Raises Unavailable, before anything is allocated, if too large."""
        with self._lock:
            self._admit(spec)
            self._held.append(spec)
        ids = [secrets.token_hex(wire.LANE_ID_LENGTH // 2) for _ in range(spec.concurrency)]
        try:
            for lane_id in ids:
                self.lanes[lane_id] = Lane(TransferEnd(self._backend, spec, True, self._now))
            yield ids
        finally:
            for lane in filter(None, [self.lanes.pop(lane_id, None) for lane_id in ids]):
                if lane.channel is not None:
                    with contextlib.suppress(OSError):
                        socket.socket.shutdown(lane.channel, socket.SHUT_RDWR)
            with self._lock:
                self._held.remove(spec)
                if not self._held and self._listening.lasting:
                    threading.Timer(1, self._rest).start()  # By then its threads have let go.

    def _rest(self) -> None:
        if not self._held:
            self._on_idle()

    def _admit(self, spec: Transfer) -> None:
        limit, memory = self._listening.limit_bytes, self._listening.memory_bytes
        if spec.size_bytes > limit:
            raise Unavailable(
                f"it takes tensors of up to {limit:,} bytes; its --max-size sets that"
            )
        if sum(item.footprint_bytes() for item in [*self._held, spec]) > memory:
            raise Unavailable(f"its {memory / 2**30:.3g} GiB of memory cannot hold this as well")
        if sum(item.concurrency for item in [*self._held, spec]) > MOST_LANES:
            raise Unavailable("it is busy with other clients")
