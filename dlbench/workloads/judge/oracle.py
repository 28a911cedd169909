"""A case's oracle, as the coordinator sees it: a worker that draws inputs and checks outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dlbench.checking.closeness import Judgement
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import Process, WorkerPool
from dlbench.engine.workers.process import Reply, Request
from dlbench.specs.judge import Output, Problem, Sharing, Template
from dlbench.worker.judge.kernel_oracle import KernelProblem
from dlbench.worker.operations.judge import TryBuffer
from dlbench.worker.operations.oracle import (
    REPEATED,
    CheckCall,
    DealInputs,
    JudgeSamples,
    ShareBuffer,
    StudyProblem,
    SumUp,
)


@dataclass(frozen=True)
class CallInputs:
    template: Template
    variation: str
    is_repeated: bool = False


class Oracle:
    """Its methods raise Failure."""

    def __init__(
        self,
        problem: Problem | KernelProblem,
        pool: WorkerPool,
        key: WorkerKey,
        others: Sequence[str],
    ) -> None:
        """`others` are the frameworks of the case's rows."""
        self._problem, self._pool, self.key = problem, pool, key
        self._process: Process | None = None
        self._sharing: Sharing | None = None
        self._why_through_host = ""
        if key.setup.gpu is not None and set(others) != {"torch"}:
            self._why_through_host = "only PyTorch can share a GPU's memory"
        self.answering_ns = 0  # Spent on varied inputs as they were dealt.

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.check_alive()

    @property
    def cautions(self) -> list[str]:
        why = self._why_through_host
        detour = f"Each call's tensors go through the host, which is slower: {why}."
        return [*self.study.cautions, *([detour] if why else [])]

    def connect(self, timeout_s: float, row: Process | None = None) -> int:
        """Connects before each replicate, and gives its process's id.

        With the worker of a `row`, in which no user's code has run, it also shares the buffer.
        """
        process = self._pool.worker(self.key).process
        if process is not self._process:
            self.study = process.ask(StudyProblem(self._problem), timeout_s)
            self._process, self._sharing = process, None
        if row and not self._sharing:
            self._sharing = self._share(row, timeout_s)
        return process.pid

    @property
    def sharing(self) -> Sharing:
        assert self._sharing is not None
        return self._sharing

    def _share(self, row: Process, timeout_s: float) -> Sharing:
        if self.key.setup.gpu is not None and not self._why_through_host:
            if any(slot.library != "torch" for slot in self.study.slots):
                self._why_through_host = "not all of the inputs are PyTorch's"
            else:
                shared = self._ask(ShareBuffer(True), timeout_s)
                why = shared if isinstance(shared, str) else row.ask(TryBuffer(shared), timeout_s)
                if isinstance(shared, Sharing) and not why:
                    return shared
                self._why_through_host = f"the GPU's memory cannot be shared ({why})"
        shared = self._ask(ShareBuffer(False), timeout_s)
        assert isinstance(shared, Sharing)
        return shared

    def _ask(self, request: Request[Any, Reply], timeout_s: float) -> Reply:
        assert self._process is not None
        try:
            return self._process.ask(request, timeout_s)
        except Failure as failure:
            if failure.status in ("timeout", "out-of-memory"):
                raise
            raise Failure("unavailable", f"the reference failed: {failure.reason}") from None

    def deal(self, seeds: list[int], variations: list[str], timeout_s: float) -> list[CallInputs]:
        """Puts new inputs into the buffer, but for variations outside the reference's domain."""
        templates, answering_ns = self._ask(DealInputs(seeds, variations), timeout_s)
        self.answering_ns += answering_ns
        pairs = zip(templates, variations, strict=True)
        return [
            CallInputs(template, "" if kind == REPEATED else kind, kind == REPEATED)
            for template, kind in pairs
            if template
        ]

    def check(self, request: CheckCall, timeout_s: float) -> Judgement:
        return self._ask(request, timeout_s)

    def checksums(self, outputs: list[Output], timeout_s: float) -> list[int]:
        return self._ask(SumUp(outputs), timeout_s)

    def judge_samples(self, timeout_s: float) -> str | None:
        return self._ask(JudgeSamples(), timeout_s)
