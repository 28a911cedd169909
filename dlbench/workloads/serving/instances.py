"""A user's model as a contestant: a pool of workers behind one queue."""

import asyncio
import contextlib
import dataclasses
import random
from collections import deque
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from msgspec.structs import replace

from dlbench.checking.closeness import relative_error
from dlbench.checking.reference import NamedOutput, judge_output
from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.load import LoadMeter
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import WorkerProcess
from dlbench.engine.workload import Executor, Sampling, Verified
from dlbench.results.records import Runtime
from dlbench.system.limits import most_threads
from dlbench.worker.operations.serving import LoadInstance, ReadServed, Serve
from dlbench.workloads.module.executor import ModuleExecutor
from dlbench.workloads.module.workload import ModuleWorkload
from dlbench.workloads.serving.executor import LoadCase, LoadExecutor
from dlbench.workloads.serving.generator import Request, now_s

# Of a row in reduced precision: under load, its error may be so many times what it is alone.
_ERROR_ALLOWANCE, _LEAST_ERROR = 4, 0.1


@dataclass(frozen=True, kw_only=True)
class PoolWorkload(LoadCase):
    model: ModuleWorkload
    instances: int
    batch_size: int

    @property
    def sampling(self) -> Sampling:
        shares_import = self.model.sampling.shares_import
        return dataclasses.replace(super().sampling, shares_import=shares_import)

    def prepare(self, contestant: Contestant, preparation: Preparation) -> "PoolWorkload":
        if self.refusal(contestant):
            return self
        return dataclasses.replace(self, model=self.model.prepare(contestant, preparation))

    def with_options(self, options: Mapping[str, str]) -> "PoolWorkload":
        return dataclasses.replace(self, model=self.model.with_options(options))

    def footprint_bytes(self) -> int:
        return self.instances * self.model.footprint_bytes()

    def gpu_bytes(self) -> int:
        return self.instances * self.model.gpu_bytes()

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        [key], most = self.model.workers(contestant, replicate), most_threads()
        if self.instances * key.setup.threads > most:
            asked = f"{self.instances} instances of {key.setup.threads} threads were asked for"
            raise Failure("unavailable", f"{asked}, and this machine has {most} processors")
        owner = f"{key.owner} {self.instances} {self.batch_size} {self.demand}"
        return [dataclasses.replace(key, owner=owner, instance=n) for n in range(self.instances)]

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return _PoolExecutor(self, pool, keys, seed)


class _Instance(ModuleExecutor):
    batch_size = 1

    @property
    def process(self) -> WorkerProcess:
        return cast(WorkerProcess, self._process)

    @property
    def draws(self) -> int:
        return self._reference.mix or self._reference.draws

    def _load(self, case: Any, timeout_s: float) -> None:
        rows = self._reference.batch_size
        super()._load(LoadInstance(case, self.draws, rows, self.batch_size), timeout_s)

    async def serve(self, draws: list[int]) -> None:
        loop, process = asyncio.get_running_loop(), self.process
        process.send(Serve(draws), self._slot)
        while process.advance() is None:
            readable, descriptors = asyncio.Event(), process.descriptors()
            for descriptor in descriptors:
                loop.add_reader(descriptor, readable.set)
            try:
                await readable.wait()
            finally:
                for descriptor in descriptors:
                    loop.remove_reader(descriptor)

    def check_served(self, timeout_s: float) -> None:
        """Holds what it has answered under load to the reference."""
        reference = self._reference
        shapes = [[right.shape for right in answers] for answers in reference.expected]
        served = self.process.ask(ReadServed(shapes, reference.kept), timeout_s, self._slot)
        for number, outputs in served:
            for place, output in enumerate(outputs):
                if not self._doubt and (fault := self._fault(output, number, place)):
                    name = reference.expected[number][place].name
                    raise Failure("wrong-result", f"under load, {name} has {fault}")

    def _fault(self, output: NamedOutput, number: int, place: int) -> str | None:
        right = self._reference.expected[number][place]
        if output.shape != right.shape:
            return "another shape"
        if self._is_exact:
            is_off = judge_output(output.values, right).fault
            with_slack = is_off and self._prepared.with_slack()[number][place]
            return judge_output(output.values, with_slack).fault if with_slack else None
        alone = relative_error(
            self._outputs[0][place].values, self._reference.expected[0][place].values
        )
        error = relative_error(output.values, right.values)
        is_near = error <= max(_LEAST_ERROR, _ERROR_ALLOWANCE * alone)
        return None if is_near else f"an error of {error:.2g}, where it had {alone:.2g} alone"


class _PoolExecutor(LoadExecutor):
    def __init__(
        self, workload: PoolWorkload, pool: WorkerPool, keys: list[WorkerKey], seed: int
    ) -> None:
        super().__init__(workload, seed)
        self._batch_size = workload.batch_size
        self._instances = [_Instance(workload.model, pool, [key], seed) for key in keys]

    @property
    def alive(self) -> bool:
        return all(instance.alive for instance in self._instances)

    def read_back(self) -> Runtime:
        cpus = sorted({cpu for instance in self._instances for cpu in instance.runtime.cpus})
        return replace(self._instances[0].runtime, cpus=cpus)

    def load_meter(self) -> LoadMeter:
        return LoadMeter([own.process.pid for own in self._instances], self.read_back().cpus)

    def prepare(self, timeout_s: float) -> None:
        for instance in self._instances:
            instance.batch_size = self._batch_size
            instance.prepare(timeout_s)

    def verify(self, number: int, timeout_s: float) -> Verified:
        found = [instance.verify(number, timeout_s) for instance in self._instances]
        errors = [own.error for own in found if own.error is not None]
        return Verified(
            found[0].elapsed_ns,
            max(errors, default=None),
            sum(own.peak_resident_bytes or 0 for own in found) or None,
            too_inexact=any(own.too_inexact for own in found),
        )

    @contextlib.asynccontextmanager
    async def receiving(self, turn: str) -> AsyncIterator[None]:
        """The workers are not stopped between two requests, as a server's would not be."""
        self._draw = random.Random(turn)
        self._queue: deque[tuple[Request, int, asyncio.Future[None]]] = deque()
        self._idle, self._serving = list(self._instances), set[asyncio.Task[None]]()
        with contextlib.ExitStack() as running:
            for instance in self._instances:
                running.enter_context(instance.process.left_running())
            try:
                yield
            finally:
                for task in self._serving:
                    task.cancel()
                await asyncio.gather(*self._serving, return_exceptions=True)

    async def answer(self, request: Request) -> None:
        answered = asyncio.get_running_loop().create_future()
        self._queue.append((request, self._draw.randrange(self._instances[0].draws), answered))
        if self._idle:
            self._serving.add(task := asyncio.create_task(self._work_off(self._idle.pop())))
            task.add_done_callback(self._serving.discard)
        await answered

    async def _work_off(self, instance: _Instance) -> None:
        """An instance takes the requests that are waiting, and waits for no more."""
        while self._queue:
            batch = [self._queue.popleft() for _ in range(min(self._batch_size, len(self._queue)))]
            try:
                await instance.serve([draw for _, draw, _ in batch])
            except Failure as failure:
                batch[0][2].set_exception(failure)
                return
            for request, _, answered in batch:
                request.ended_s = now_s()
                if not answered.done():
                    answered.set_result(None)
        self._idle.append(instance)

    def note_turn(self, requests: list[Request], timeout_s: float) -> None:
        for instance in self._instances:
            instance.check_served(timeout_s)

    def close(self) -> None:
        for instance in self._instances:
            instance.close()
