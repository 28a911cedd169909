"""An OpenAI-compatible server as a contestant."""

import contextlib
import dataclasses
import platform
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import aiohttp
from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Verified
from dlbench.results.records import Group, Measured, Runtime
from dlbench.workloads.serving.client import Client
from dlbench.workloads.serving.executor import LoadCase, LoadExecutor
from dlbench.workloads.serving.generator import Request
from dlbench.workloads.serving.prompts import Prompts
from dlbench.workloads.serving.scoring import UNCHECKED, Scorer

_KEPT_IN_A_TURN = 64


@dataclass(frozen=True, kw_only=True)
class ServerWorkload(LoadCase):
    prompts: Prompts
    model: str | None
    new_tokens: int
    scorer: Scorer | None
    neighbours: frozenset[str]  # The labels of the contestants that may share a server.
    # These three are a row's own, once it is prepared.
    client: Client | None = None
    apart: str = ""
    replies: list[tuple[str, str]] = field(default_factory=list)

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        return []

    def prepare(self, contestant: Contestant, preparation: Preparation) -> "ServerWorkload":
        return dataclasses.replace(
            self,
            client=Client(contestant.where or "", self.model, self.new_tokens),
            scorer=self.scorer and self.scorer.prepared(preparation),
            apart=contestant.label if contestant.label in self.neighbours else "",
            replies=[],
        )

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return _ServerExecutor(self, seed)

    def deliver(self, group: Group, position: int) -> Measured:
        measured = group.rows[position]
        if not (measured.sampled and measured.runtime and self.client):
            return measured
        facts = self.scorer.facts(self.replies, self.client.is_chat) if self.scorer else UNCHECKED
        verified = not (facts.doubt or facts.is_past_limits(None))
        return replace(measured, runtime=replace(measured.runtime, module=facts), verified=verified)


class _ServerExecutor(LoadExecutor):
    def __init__(self, workload: ServerWorkload, seed: int) -> None:
        super().__init__(workload, seed)
        assert workload.client is not None
        self._workload, self._client, self._turn = workload, workload.client, ""

    @contextlib.asynccontextmanager
    async def receiving(self, turn: str) -> AsyncIterator[None]:
        self._turn = turn
        async with self._client.connected():
            yield

    def _prompt(self, request: Request) -> str:
        return self._workload.prompts.prompt(self._turn, request.number, self._workload.apart)

    async def answer(self, request: Request) -> None:
        await self._client.complete(request, self._prompt(request))

    def note_turn(self, requests: list[Request], timeout_s: float) -> None:
        plain = [request for request in requests if not request.has_reasoning]
        kept = plain[:: 1 + len(plain) // _KEPT_IN_A_TURN] if self._workload.scorer else []
        self._workload.replies.extend((self._prompt(own), "".join(own.pieces)) for own in kept)

    def verify(self, number: int, timeout_s: float) -> Verified:
        """Makes the first request. The texts are scored once all of them are there."""
        return Verified(0 if number else self.sample(1, 1, timeout_s).wall_ns[0], None)

    def read_back(self) -> Runtime | None:
        if self._client.dialect is None:
            return None
        return Runtime(
            version=self._client.software,
            python=platform.python_version(),
            threads=None,
            vendor_kernels=None,
            libraries=f"aiohttp {aiohttp.__version__}",
            cpus=[],
            timer="the client's monotonic clock",
            resolution_ns=max(1, round(1e9 * time.get_clock_info("perf_counter").resolution)),
            floor_ns=0.0,
            route=self._client.route,
        )
