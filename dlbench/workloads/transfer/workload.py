"""A transfer as the engine's workload: a client, and a server of its own or a remote one."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import RELEASE_TIMEOUT_S, WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import WorkerProcess
from dlbench.engine.workload import Executor, Kind, Samples, Sampling, Verified, Workload
from dlbench.results.records import GpuUse, Work
from dlbench.specs.settings import WorkerSetup
from dlbench.specs.transfer import (
    LARGEST_MESSAGE_BYTES,
    MESSAGE_OVERHEAD_BYTES,
    Address,
    Listening,
    Transfer,
)
from dlbench.system.certificates import loopback_certificate
from dlbench.worker.operations.transfer import (
    AskPorts,
    ClientOperation,
    Connect,
    StartServer,
    VerifyTransfer,
)
from dlbench.worker.server import LoadCase, Release


@dataclass
class Remote:
    address: Address
    silence: Failure | None = None  # Once it has not answered, no other row waits for it.


@dataclass(frozen=True)
class TransferWorkload(Workload):
    kind = Kind("transfer")
    sampling = Sampling(times_each_call=True)

    spec: Transfer
    setup: WorkerSetup
    tls: bool = False
    remote: Remote | None = None
    company: str = ""  # Only cases with the same one share their processes.

    def work(self) -> Work:
        if self.spec.moved_bytes >= 2**63:
            return Work()
        sizes = {"payload_bytes": self.spec.size_bytes, "moved_bytes": self.spec.moved_bytes}
        return Work(**sizes, rate="bytes")

    def footprint_bytes(self) -> int:
        return self.spec.footprint_bytes() * (1 if self.remote else 2)

    def gpu_bytes(self) -> int:
        return self.spec.moved_bytes * (1 if self.remote else 2)

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        spec = self.spec
        overhead = MESSAGE_OVERHEAD_BYTES * (spec.transport == "protobuf")
        if spec.single_message and spec.size_bytes + overhead > LARGEST_MESSAGE_BYTES:
            raise Failure("unsupported", "one message holds less than 2 GiB; use stream")
        if spec.transport == "tcp" and spec.compression != "none":
            raise Failure("unsupported", "a plain socket does not compress")
        if self.remote and (silence := self.remote.silence):
            raise Failure(silence.status, f"not tried, since {silence.reason}")
        [key] = one_worker(contestant, self.setup, replicate)
        roles = ["client"] if self.remote else ["client", "server"]
        return [replace(key, role=role + self.company) for role in roles]

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return TransferExecutor(self, pool, keys, seed)


class TransferExecutor(WorkerExecutor[TransferWorkload, ClientOperation]):
    def __init__(
        self, workload: TransferWorkload, pool: WorkerPool, keys: list[WorkerKey], seed: int
    ) -> None:
        super().__init__(workload, pool, keys, seed)
        processes = [cast(WorkerProcess, pool.worker(key).process) for key in keys]
        self._client, self._server = processes[0], None if workload.remote else processes[1]

    @property
    def alive(self) -> bool:
        return super().alive and (self._server is None or self._server.alive)

    def processes(self) -> list[int]:
        """A server that dlbench did not start could pass for a rival."""
        return [self._client.pid, self._server.pid] if self._server else []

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
        try:
            with self._serving():
                self._load(Connect(self._workload.spec, address), timeout_s)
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
        self._server.ask(LoadCase(self._slot, StartServer(listening)), timeout_s)
        port, _ = self._server.ask(AskPorts(), timeout_s, self._slot)
        return Address(listening.host, port, token, tls, certificate, tuned, is_own=True)

    def verify(self, number: int, timeout_s: float) -> Verified:
        with self._serving():
            called, connect_ns, faults = self._ask(VerifyTransfer(self._seed, number), timeout_s)
        self._require_as_asked(called, self._workload.spec.dtype, None)
        if faults:
            raise Failure("wrong-result", faults[0])
        return Verified(called.elapsed_ns, 0.0, called.peak_resident_bytes, connect_ns)

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        with self._serving():
            return super().sample(calls, blocks, timeout_s)

    def gpu_use(self, call_s: float, timeout_s: float) -> GpuUse | None:
        return None

    def close(self) -> None:
        with contextlib.suppress(Failure):
            with self._serving():
                super().close()
            if self._server is not None:
                self._server.ask(Release(self._slot), RELEASE_TIMEOUT_S)
