"""The load generator. It sends requests when they are due, and waits for all of them to end."""

import abc
import asyncio
import concurrent.futures
import contextlib
import select
import selectors
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dlbench.engine.failure import Failure
from dlbench.worker.process import no_collections

now_s = time.perf_counter
_WATCHING_S = 0.25
_LEAST_PATIENCE_S = 30.0


class RequestFailed(Failure):
    """Ends one request. Any other Failure ends the row."""


@dataclass(slots=True, eq=False)
class Request:
    """Its times are readings of `now_s`. A target fills in those after `sent_s`."""

    number: int
    due_s: float
    sent_s: float
    ended_s: float = 0.0
    failure: Failure | None = None
    first_token_s: float = 0.0
    last_token_s: float = 0.0
    pieces: list[str] = field(default_factory=list)  # Of its text, one for each chunk.
    has_reasoning: bool = False
    empty_chunks: int = 0  # After the first token. Tokens such as EOS have no text.
    last_chunk_s: float = 0.0
    prompt_words: int = 0
    tokens: int = 0  # This and the next two are 0 where they are not known.
    prompt_tokens: int = 0
    cached_tokens: int = 0

    @property
    def latency_s(self) -> float:
        return self.ended_s - self.due_s

    @property
    def later_token_s(self) -> float:
        """The mean time of a token after the first chunk, which may itself hold several."""
        chunks = len(self.pieces) + self.empty_chunks
        if chunks < 2 or self.tokens < 2:
            return 0.0
        first, share = 1, len(self.pieces[0]) / sum(map(len, self.pieces))
        if self.tokens >= 2 * chunks - 1:
            first = min(self.tokens - 1, max(1, round(self.tokens * share)))
        return (self.last_chunk_s - self.first_token_s) / (self.tokens - first)


class Target(abc.ABC):
    @abc.abstractmethod
    def receiving(self, turn: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Surrounds a turn. All rows' turns of one name have the same inputs."""

    @abc.abstractmethod
    async def answer(self, request: Request) -> None:
        """Sends a request, and sets its `ended_s`. Raises RequestFailed."""


@dataclass(frozen=True)
class Load:
    """Requests at those `arrivals_s`, or else `count` of them at a fixed concurrency."""

    turn: str
    count: int
    concurrency: int = 1
    arrivals_s: Sequence[float] = ()
    longest_wait_s: float = 0.0  # That a request can expect in a full queue.
    most_waiting: int = 1 << 30  # With so many, it sends no more.
    is_settled: Callable[[Request], bool] = lambda request: False  # Told of each end. Likewise.


@dataclass
class Outcome:
    requests: list[Request] = field(default_factory=list)  # In the order that they were due.
    began_s: float = 0.0
    cpu_s: float = 0.0  # The generator's own.
    is_backed_up: bool = False


class _Turn:
    def __init__(self, target: Target, load: Load) -> None:
        self._target, self._load, self._outcome = target, load, Outcome()
        self._waiting: dict[Request, asyncio.Timeout] = {}
        self._is_over = False

    async def run(self) -> Outcome:
        async with self._target.receiving(self._load.turn):
            outcome, cpu_s = self._outcome, time.thread_time()
            watching, outcome.began_s = asyncio.create_task(self._watch()), now_s()
            try:
                async with asyncio.TaskGroup() as tasks:
                    await (self._open if self._load.arrivals_s else self._closed)(tasks)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            finally:
                watching.cancel()
            outcome.cpu_s = time.thread_time() - cpu_s
        return outcome

    async def _open(self, tasks: asyncio.TaskGroup) -> None:
        for arrival_s in self._load.arrivals_s:
            await asyncio.sleep((due_s := self._outcome.began_s + arrival_s) - now_s())
            self._outcome.is_backed_up = len(self._waiting) >= self._load.most_waiting
            if self._is_over or self._outcome.is_backed_up:
                return
            tasks.create_task(self._send(due_s))

    async def _closed(self, tasks: asyncio.TaskGroup) -> None:
        async def one_user() -> None:
            while len(self._outcome.requests) < self._load.count and not self._is_over:
                await self._send(now_s())

        for _ in range(self._load.concurrency):
            tasks.create_task(one_user())

    async def _send(self, due_s: float) -> None:
        request = Request(len(self._outcome.requests), due_s, now_s())
        self._outcome.requests.append(request)
        try:
            async with asyncio.timeout(None) as self._waiting[request]:
                await self._target.answer(request)
        except RequestFailed as failure:
            request.failure, request.ended_s = failure, now_s()
        except TimeoutError:
            silent_s = now_s() - (request.last_token_s or request.sent_s)
            stage = "the stream stalled: no token" if request.pieces else "no answer"
            request.failure = RequestFailed("timeout", f"{stage} came for {silent_s:.0f} s")
            request.ended_s, self._is_over = now_s(), True
        finally:
            del self._waiting[request]
        self._is_over |= self._load.is_settled(request)

    async def _watch(self) -> None:
        """Ends the requests that have stalled. A timer for each chunk would cost far more."""
        while True:
            await asyncio.sleep(_WATCHING_S)
            last_s = now_s() - _LEAST_PATIENCE_S - 4 * self._load.longest_wait_s
            for request, timeout in self._waiting.items():
                if (request.last_token_s or request.sent_s) < last_s and timeout.when() is None:
                    timeout.reschedule(0)


class _FineSelector(selectors.EpollSelector):
    """epoll rounds a timeout up to a millisecond, by which each request would be late."""

    def select(self, timeout: float | None = None) -> Any:
        if timeout and self.fileno() < 1024:  # Which is as far as `select` goes.
            select.select([self.fileno()], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def generate(target: Target, load: Load, timeout_s: float) -> Outcome:
    """Runs one turn, in a thread, since a notebook's own has an event loop already."""
    loop = asyncio.SelectorEventLoop(_FineSelector())
    task = loop.create_task(_Turn(target, load).run())
    task.add_done_callback(lambda _: loop.stop())
    with (
        no_collections(),
        contextlib.closing(loop),
        concurrent.futures.ThreadPoolExecutor(1) as own,
    ):
        running = own.submit(loop.run_forever)
        try:
            if concurrent.futures.wait([running], min(timeout_s, threading.TIMEOUT_MAX)).not_done:
                raise Failure("timeout", "its requests did not end in time")
        finally:
            loop.call_soon_threadsafe(task.cancel)
    return task.result()
