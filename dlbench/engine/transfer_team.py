"""A transfer as the engine's workload: a client, and a server of its own or a remote one."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from dlbench.engine.contestants import Contestant
from dlbench.engine.pool import WorkerPool
from dlbench.engine.process import WorkerProcess
from dlbench.engine.team import Failure, Samples, Seat, Verified
from dlbench.engine.worker_team import WorkerTeam, one_seat
from dlbench.results.records import GpuUse, Work
from dlbench.specs.settings import Setup
from dlbench.specs.transfer import (
    LARGEST_MESSAGE_BYTES,
    MESSAGE_OVERHEAD_BYTES,
    Address,
    Listening,
    Transfer,
)
from dlbench.system.certificates import loopback_certificate
from dlbench.worker import protocol

_RELEASE_TIMEOUT_S = 30.0


@dataclass
class Remote:
    address: Address
    silence: Failure | None = None  # Once it has not answered, no other row waits for it.


@dataclass(frozen=True, slots=True)
class TransferWorkload:
    spec: Transfer
    setup: Setup
    tls: bool = False
    remote: Remote | None = None

    def work(self) -> Work:
        if self.spec.moved_bytes >= 2**63:
            return Work()
        sizes = {"payload_bytes": self.spec.size_bytes, "moved_bytes": self.spec.moved_bytes}
        return Work(**sizes, rate="bytes")

    def roofline(self, cpus: Sequence[int], again: bool = False) -> None:
        return None

    def footprint_bytes(self) -> int:
        return self.spec.footprint_bytes() * (1 if self.remote else 2)

    def reference_bytes(self) -> int:
        return 0

    def gpu_bytes(self) -> int:
        return self.spec.moved_bytes * (1 if self.remote else 2)

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        spec = self.spec
        overhead = MESSAGE_OVERHEAD_BYTES * (spec.transport == "protobuf")
        if spec.single_message and spec.size_bytes + overhead > LARGEST_MESSAGE_BYTES:
            raise Failure("unsupported", "one message holds less than 2 GiB; use stream")
        if spec.transport == "tcp" and spec.compression != "none":
            raise Failure("unsupported", "a plain socket does not compress")
        if self.remote and (silence := self.remote.silence):
            raise Failure(silence.status, f"not tried, since {silence.reason}")
        [seat] = one_seat(contestant, self.setup, replicate)
        return [
            replace(seat, role=role) for role in ("client", "server")[: 1 if self.remote else 2]
        ]

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "TransferTeam":
        return TransferTeam(self, pool, seats, seed)


class TransferTeam(WorkerTeam):
    def __init__(
        self, workload: TransferWorkload, pool: WorkerPool, seats: list[Seat], seed: int
    ) -> None:
        super().__init__(pool, seats[0], seed)
        self._workload = workload
        processes = [cast(WorkerProcess, pool.worker(seat).process) for seat in seats]
        self._client, self._server = processes[0], None if workload.remote else processes[1]

    @property
    def alive(self) -> bool:
        return super().alive and (self._server is None or self._server.alive)

    @contextlib.contextmanager
    def _serving(self) -> Iterator[None]:
        try:
            with self._server.serving(self._client) if self._server else contextlib.nullcontext():
                yield
        except Failure as failure:
            if self._server is None or failure.status in ("unsupported", "wrong-result"):
                raise
            if death := self._server.death():
                raise Failure(death.status, f"the server was lost: {death.reason}") from None
            if failure.status == "timeout":
                self._server.kill()
            raise

    def prepare(self, timeout_s: float) -> None:
        remote = self._workload.remote
        address = remote.address if remote else self._listen(timeout_s)
        request = protocol.Dial(self._slot, list(self._workload.spec), list(address))
        try:
            with self._serving():
                self._process.ask(request, timeout_s)
        except Failure as failure:
            if remote and failure.status == "timeout":
                remote.silence = Failure("timeout", f"the server at {address} did not answer")
            raise

    def _listen(self, timeout_s: float) -> Address:
        assert self._server is not None
        spec, tls, token = self._workload.spec, self._workload.tls, secrets.token_hex()
        certificate, key = loopback_certificate() if tls else (None, None)
        limits, tuned = (spec.size_bytes, spec.footprint_bytes()), spec.transport == "stream"
        listening = Listening("127.0.0.1", 0, token, *limits, certificate, key, tuned)
        self._server.ask(protocol.Serve(self._slot, list(listening)), timeout_s)
        listens, _ = self._server.ask(protocol.Ports(self._slot), timeout_s)
        return Address(listening.host, listens.port, token, tls, certificate, tuned)

    def verify(self, trial: int, timeout_s: float) -> Verified:
        with self._serving():
            called, _ = self._process.ask(protocol.Move(self._slot, self._seed, trial), timeout_s)
        self._read_back(called, self._workload.spec.dtype, None)
        if called.fault:
            raise Failure("wrong-result", called.fault)
        return Verified(called.elapsed_ns, 0.0, called.peak_resident_bytes, called.connect_ns)

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        with self._serving():
            return super().sample(calls, blocks, timeout_s)

    def survey(self, call_s: float, timeout_s: float) -> GpuUse | None:
        return None

    def close(self) -> None:
        with contextlib.suppress(Failure):
            with self._serving():
                super().close()
            if self._server is not None:
                self._server.ask(protocol.Release(self._slot), _RELEASE_TIMEOUT_S)
