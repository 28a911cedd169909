"""Fork servers: the imported processes from which replicates are forked."""

import contextlib
import ctypes
from collections.abc import Callable, Hashable, Iterable

from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.process import Launch, WorkerProcess, spawning
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import WorkerSetup

_PR_SET_CHILD_SUBREAPER = 36

_Source = tuple[Hashable, WorkerSetup, int]


def _server_of(key: WorkerKey) -> _Source:
    return key.parent or ((key.contestant, key.needless), key.setup, 0)


class ForkServers:
    def __init__(self, for_all: bool, variables: Callable[[WorkerKey], dict[str, str]]) -> None:
        """Makes servers for all keys or, unless `for_all`, for those that name a parent."""
        self._for_all, self._variables = for_all, variables
        self._servers: dict[_Source, WorkerProcess | None] = {}
        self._importing: dict[_Source, tuple[WorkerProcess, float]] = {}  # With deadlines.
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
        """Forks a worker, or starts one afresh if it has no server or that failed to import."""
        server = self._servers.get(_server_of(key)) if self.forks(key) else None
        if server and server.check_alive():
            return server.fork
        return spawning(key.contestant.python, self._variables(key))

    @property
    def importing(self) -> list[tuple[WorkerProcess, float]]:
        return list(self._importing.values())

    def is_absent(self, key: WorkerKey) -> bool:
        """Whether the key has a server that is yet to be started."""
        return self.forks(key) and _server_of(key) not in self._servers

    def is_importing(self, key: WorkerKey) -> bool:
        return self.forks(key) and _server_of(key) in self._importing

    def start(self, key: WorkerKey, timeout_s: float) -> None:
        """Returns at once; `advance` follows the import."""
        source, who = _server_of(key), key.contestant
        self._servers[source] = None
        with contextlib.suppress(Failure):
            imports = " ".join([f"dlbench.frameworks.{who.framework}.backend", *key.imports])
            launch = spawning(who.python, self._variables(key), imports, *key.needless)
            self._servers[source] = server = WorkerProcess(launch)
            self._importing[source] = (server, awake_s() + timeout_s)

    def advance(self) -> None:
        self._importing = {
            source: importing
            for source, importing in self._importing.items()
            if _still_importing(*importing)
        }

    def keep_only(self, keys: Iterable[WorkerKey]) -> None:
        """Ends the servers of other sources than these keys', which the next case will need."""
        kept = {_server_of(key)[:2] for key in keys}
        for source in [server for server in self._servers if server[:2] not in kept]:
            self._importing.pop(source, None)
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
