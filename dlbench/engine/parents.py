"""The imported processes from which a contestant's replicates are forked.

Contestants never share one, so that an A/A test also sees what differs between imports.
"""

import ctypes
import time
from collections.abc import Callable, Iterable

from dlbench.engine.contestants import Contestant
from dlbench.engine.process import Launch, WorkerProcess, spawning, wait_for
from dlbench.engine.team import Failure, Seat
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import Setup
from dlbench.system.limits import most_threads

_PR_SET_CHILD_SUBREAPER = 36


class Parents:
    def __init__(self, enabled: bool, variables: Callable[[Seat], dict[str, str]]) -> None:
        # A worker is forked twice, and this makes it ours once the process between has left.
        self._enabled = enabled and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._variables = variables
        self._parents: dict[tuple[Contestant, Setup], WorkerProcess | None] = {}

    def forks(self, seat: Seat) -> bool:
        """Neither a CUDA context nor gRPC's threads would survive a fork."""
        safe = find_framework(seat.contestant.framework).forks and seat.setup.gpu is None
        return self._enabled and safe and not (seat.role or seat.layout)

    def launch(self, seat: Seat) -> Launch:
        """Where there is no parent, a fresh start. That also explains an import that fails."""
        parent = self._parents.get((seat.contestant, seat.setup)) if self.forks(seat) else None
        if parent and parent.check_alive():
            return parent.fork
        return spawning(seat.contestant.python, self._variables(seat))

    def start(self, seats: Iterable[Seat], timeout_s: float) -> None:
        wanted = {(seat.contestant, seat.setup): seat for seat in seats if self.forks(seat)}
        queue = [key for key in wanted if key not in self._parents]
        starting: list[WorkerProcess] = []
        deadline = 0.0
        while queue or starting:
            while queue and len(starting) < most_threads():
                seat, deadline = wanted[key := queue.pop(0)], time.monotonic() + timeout_s
                who, self._parents[key] = seat.contestant, None
                try:
                    parent = WorkerProcess(
                        spawning(who.python, self._variables(seat), who.framework)
                    )
                except Failure:
                    continue
                self._parents[key] = parent
                starting.append(parent)
            if starting:
                wait_for(starting, deadline)
            starting = [parent for parent in starting if _still_importing(parent, deadline)]

    def keep_only(self, seats: Iterable[Seat]) -> None:
        for key in self._parents.keys() - {(seat.contestant, seat.setup) for seat in seats}:
            if parent := self._parents.pop(key):
                parent.kill()


def _still_importing(parent: WorkerProcess, deadline: float) -> bool:
    try:
        if parent.advance():
            return False
    except Failure:
        return False
    if time.monotonic() > deadline:
        parent.kill()
    return parent.alive
