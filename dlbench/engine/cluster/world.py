"""The ranks of one replicate, which start together, are asked as one and end together."""

import contextlib
import re
import signal
import time
from collections.abc import Sequence
from typing import Any

import psutil

from dlbench.engine.cluster.hosts import RemoteHost
from dlbench.engine.cluster.launching import Hosts
from dlbench.engine.cluster.placement import LOOPBACK, Place, place_ranks
from dlbench.engine.contestants import Contestant
from dlbench.engine.deadlines import awake_s
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import IMPORT_TIMEOUT_S, RunningWorker
from dlbench.engine.workers.process import Reply, Request, WorkerProcess, wait_for
from dlbench.engine.workers.variables import worker_variables
from dlbench.frameworks.catalogue import find_framework
from dlbench.frameworks.collective import Membership
from dlbench.results.records import RankFacts
from dlbench.worker import protocol
from dlbench.worker.ranks import Join, ReservePorts
from dlbench.worker.server import Ready, Start

_JOIN_TIMEOUT_S = 120.0
_GRACE_S = 1.0  # For a failure's cause to show, since the other ranks fail of it too.


class World:
    """Asks a replicate's ranks as one. All run until the last has answered, and then none does."""

    def __init__(self, contestant: Contestant, places: Sequence[Place]) -> None:
        self.places, self._contestant = places, contestant
        self.ready: list[Ready] = []
        self.exchange: str | None = None
        self._processes: dict[str, WorkerProcess] = {}  # The ranks, and then any helpers.

    def start(self, join_timeout_s: float) -> None:
        for rank, place in enumerate(self.places):
            self._start(f"rank {rank}", place, {})
        self.ready = self._gather(IMPORT_TIMEOUT_S)
        if len(self.places) == 1:
            return
        addresses = [place.address for place in self.places]
        reserved = self.ask_each([ReservePorts(address) for address in addresses], join_timeout_s)
        helpers = find_framework(self._contestant.framework).helpers
        # A helper is not there to be handed a socket, so its engine meets on the spare port.
        ports = [spare if helpers else held for held, spare in reserved]
        members = [
            Membership(rank, addresses, ports, place.host.facts.interfaces.get(place.address, "lo"))
            for rank, place in enumerate(self.places)
        ]
        for helper in helpers(members) if helpers else []:
            self._start(f"the {helper.name}", self.places[helper.beside], helper.variables)
        self.exchange = self.ask_each([Join(member) for member in members], join_timeout_s)[0]

    def _start(self, name: str, place: Place, more: dict[str, str]) -> None:
        who, host = self._contestant, place.host
        variables = {**worker_variables(who, place.setup, host.inherited()), **more}
        process = self._processes[f"{name} on {host.name}"] = host.start(who.python, variables)
        process.pauses = False
        folder = host.facts.native_directory
        process.send(Start(protocol.VERSION, who.framework, place.setup, place.cpus, folder))

    @property
    def _ranks(self) -> list[WorkerProcess]:
        return list(self._processes.values())[: len(self.places)]

    @property
    def pid(self) -> int:
        return self._ranks[0].pid

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    @property
    def alive(self) -> bool:
        return all(process.alive for process in self._processes.values())

    def check_alive(self) -> bool:
        if not all(process.check_alive() for process in self._processes.values()):
            self.kill()
        return self.alive

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()

    def name(self, rank: int) -> str:
        return list(self._processes)[rank]

    def ask(self, request: Request[Any, Reply], timeout_s: float, slot: int | None = None) -> Reply:
        """Asks all, and gives the first rank's answer."""
        return self.ask_each([request] * len(self.places), timeout_s, slot)[0]

    def ask_each(
        self, requests: Sequence[Request[Any, Reply]], timeout_s: float, slot: int | None = None
    ) -> list[Reply]:
        if not self.alive:
            raise Failure("crash", "its ranks had already ended")
        for process in self._processes.values():
            process.send_signal(signal.SIGCONT)
        for process, request in zip(self._ranks, requests, strict=True):
            process.send(request, slot)
        return self._gather(timeout_s)

    def _gather(self, timeout_s: float) -> list[Any]:
        ranks, deadline = list(self._processes)[: len(self.places)], awake_s() + timeout_s
        waiting, replies, failures = dict(self._processes), {}, dict[str, Failure]()
        while True:
            for name, process in list(waiting.items()):
                try:
                    if answered := process.advance():
                        replies[name] = answered.reply
                        del waiting[name]
                except Failure as failure:
                    failures[name] = failure
                    del waiting[name]
                    deadline = min(deadline, awake_s() + _GRACE_S)
            silent = [name for name in ranks if name in waiting]
            if not silent or awake_s() > deadline:
                break
            wait_for(list(waiting.values()), deadline)
        if not (silent or failures) or self._all_declined(failures):
            for process in self._processes.values():
                process.send_signal(signal.SIGSTOP)
            if failures:
                raise next(iter(failures.values()))
            return [replies[name] for name in ranks]
        cause = self._blame(failures) if failures else self._find_hang(silent)
        self.kill()
        raise cause

    def _all_declined(self, failures: dict[str, Failure]) -> bool:
        return self.alive and len(failures) == len(self.places)

    def _blame(self, failures: dict[str, Failure]) -> Failure:
        """A death comes before the errors that it caused, and otherwise the earliest does."""
        name = min(failures, key=lambda name: not self._processes[name].died)
        return Failure(failures[name].status, f"{name}: {failures[name].reason}")

    def _find_hang(self, silent: list[str]) -> Failure:
        places = dict.fromkeys(silent, "")
        if self.ready and len(self.places) > 1:
            for name in silent:
                self._processes[name].send_signal(signal.SIGUSR1)
            time.sleep(_GRACE_S)
            for name in silent:
                # The main thread's stack comes last.
                stack = self._processes[name].last_output().rpartition("most recent call first")[2]
                if top := re.search(r'([^/"]+)", line (\d+) in (\S+)', stack):
                    places[name] = f"{top[3]} ({top[1]}:{top[2]})"
        if frozen := [name for name, place in places.items() if not place]:
            return Failure(
                "timeout", f"no sign of life from {', '.join(frozen[:4])}", detailed=True
            )
        # The others wait for the odd one out, so that comes first.
        ordered = sorted(places, key=lambda name: list(places.values()).count(places[name]))
        told = ", ".join(f"{name} is in {places[name]}" for name in ordered[:3])
        return Failure("timeout", told, detailed=True)

    def facts(self) -> list[RankFacts]:
        return [
            RankFacts(
                host=place.host.name,
                hostname=place.host.facts.name,
                device=place.setup.device,
                cpus=ready.cpus,
                version=ready.settings.version,
                python=ready.python,
                machine=place.host.facts.machine,
            )
            for place, ready in zip(self.places, self.ready, strict=True)
        ]

    def warnings(self) -> list[str]:
        name, found = self._contestant.framework, [place.crowding for place in self.places]
        versions = {(rank.version, rank.python): rank.host for rank in reversed(self.facts())}
        if len(versions) > 1:
            told = (f"{host} has {a} on Python {b}" for (a, b), host in reversed(versions.items()))
            found.append(f"the hosts differ in {name}: {', '.join(told)}")
        if all(place.address == LOOPBACK for place in self.places) and self._listens_widely():
            found.append(
                f"{name}'s ranks listen on every interface, and cannot be kept to loopback"
            )
        return list(dict.fromkeys(filter(None, found)))

    def _listens_widely(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return any(
                connection.status == psutil.CONN_LISTEN and connection.laddr.ip in ("0.0.0.0", "::")
                for process in self._processes.values()
                for connection in psutil.Process(process.pid).net_connections("tcp")
            )
        return False

    @property
    def is_local(self) -> bool:
        return not any(isinstance(place.host, RemoteHost) for place in self.places)


def start_ranks(hosts: Hosts, key: WorkerKey, timeout_s: float | None) -> RunningWorker:
    assert key.layout is not None
    world = World(
        key.contestant, place_ranks(hosts.reach(key.layout, timeout_s), key.layout, key.setup)
    )
    try:
        world.start(timeout_s or _JOIN_TIMEOUT_S)
        return RunningWorker(world, world.ready[0], world.warnings())
    except BaseException:
        world.kill()
        raise
