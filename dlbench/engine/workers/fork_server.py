"""Fork servers: the imported processes from which replicates are forked."""

import ctypes
from collections.abc import Callable, Hashable, Iterable

from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.process import Launch, WorkerProcess, spawning, wait_for
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import WorkerSetup
from dlbench.system.limits import most_threads

_PR_SET_CHILD_SUBREAPER = 36


def _server_of(key: WorkerKey) -> tuple[Hashable, WorkerSetup, int]:
    return key.parent or ((key.contestant, key.needless), key.setup, 0)


class ForkServers:
    def __init__(self, for_all: bool, variables: Callable[[WorkerKey], dict[str, str]]) -> None:
        """Unless they are `for_all`, they serve only the keys that name a parent."""
        self._for_all, self._variables = for_all, variables
        self._servers: dict[tuple[Hashable, WorkerSetup, int], WorkerProcess | None] = {}
        self._adopts = False

    def forks(self, key: WorkerKey) -> bool:
        """Neither a CUDA context nor gRPC's threads would survive a fork."""
        safe = find_framework(key.contestant.framework).forks and key.setup.gpu is None
        if not (safe and (self._for_all or key.parent)) or key.role or key.layout:
            return False
        # A worker is forked twice, and this makes it ours once the process between has left.
        self._adopts = self._adopts or not ctypes.CDLL(None).prctl(
            _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
        )
        return self._adopts

    def launch(self, key: WorkerKey) -> Launch:
        """Where there is no server, a fresh start. That also explains an import that fails."""
        server = self._servers.get(_server_of(key)) if self.forks(key) else None
        if server and server.check_alive():
            return server.fork
        return spawning(key.contestant.python, self._variables(key))

    def start(self, keys: Iterable[WorkerKey], timeout_s: float) -> None:
        wanted = {_server_of(key): key for key in keys if self.forks(key)}
        queue = [source for source in wanted if source not in self._servers]
        starting: list[WorkerProcess] = []
        deadline = 0.0
        while queue or starting:
            while queue and len(starting) < most_threads():
                key, deadline = wanted[source := queue.pop(0)], awake_s() + timeout_s
                who, self._servers[source] = key.contestant, None
                try:
                    arguments = (who.framework, *key.needless)
                    server = WorkerProcess(spawning(who.python, self._variables(key), *arguments))
                except Failure:
                    continue
                self._servers[source] = server
                starting.append(server)
            if starting:
                wait_for(starting, deadline)
            starting = [server for server in starting if _still_importing(server, deadline)]

    def keep_only(self, keys: Iterable[WorkerKey]) -> None:
        """And the other servers of the same sources, which the next case will need."""
        kept = {_server_of(key)[:2] for key in keys}
        for source in [own for own in self._servers if own[:2] not in kept]:
            if server := self._servers.pop(source):
                server.kill()

    def close(self) -> None:
        """A caller of `dlbench.run` should not go on adopting its other children's orphans."""
        if self._adopts:
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _still_importing(server: WorkerProcess, deadline: float) -> bool:
    try:
        if server.advance():
            return False
    except Failure:
        return False
    if awake_s() > deadline:
        server.kill()
    return server.alive
