"""Gives a running test's calls to the coordinator, turn by turn."""

from typing import Any, Callable, List, Optional

from dlbench.worker import process
from dlbench.worker.operation import Sample, Sampled, cpu_time_ns, time_blocks
from dlbench.worker.pytests.messages import EndTest, FirstCall
from dlbench.worker.returned import portable
from dlbench.worker.server import Worker
from dlbench.worker.waiting import call_once, refuse_lazy, with_waits


class Turns:
    """Fills the turns of one replicate of a test. A pedantic one may have to run many times."""

    def __init__(self, worker: Worker, with_result: bool) -> None:
        self._worker, self._loop = worker, worker.context.loop
        self._wants_result = with_result
        self._order: Optional[Sample] = None
        self._rounds_ns: List[float] = []
        self._began_ns, self._began_cpu_ns = self._loop.now_ns(), 0
        self._peak_is_known = process.restart_peak_memory()
        self.has_ended = False
        self.returned: List[Any] = []
        self.peak_resident_bytes: Optional[int] = None

    def _reply(self, reply: object) -> None:
        """Returns when the next turn begins, or there is to be none."""
        order = self._worker.pause(reply, (Sample, EndTest))
        self.has_ended = isinstance(order, EndTest)
        self._order = None if self.has_ended else order
        if self.has_ended and self._peak_is_known:
            self.peak_resident_bytes = process.memory_bytes("VmHWM")
        process.shuffle_heap()
        self._began_ns, self._began_cpu_ns = self._loop.now_ns(), cpu_time_ns()

    def keep(self, result: object) -> None:
        """The first only, since each revision has made as many calls by then."""
        refuse_lazy(result)
        if self._wants_result and not self.returned:
            self.returned.append(portable(result))

    def repeat(self, call: Callable[[], Any], times_s: List[float]) -> Any:
        """Makes all the calls that are asked for, and one more for its result."""
        result, elapsed_ns = call_once(call, (), self._loop.now_ns)
        self.keep(result)
        del result
        self._reply(FirstCall(elapsed_ns, 0))
        while self._order:
            calls, blocks = self._order
            sampled = time_blocks(self._loop, with_waits(call), calls, blocks)
            times_s += [time_ns / calls / 1e9 for time_ns in sampled.wall_ns]
            self._reply(sampled)
        result = call_once(call, (), self._loop.now_ns)[0]
        if self._wants_result:
            self.returned.append(portable(result))
        return result

    def time_round(self, call: Callable[[], Any], iterations: int, times_s: List[float]) -> Any:
        """Makes exactly that many calls. Only a single one has a result."""
        (ready, wait, _), now_ns, result = with_waits(call), self._loop.now_ns, None
        if wait:
            wait()
        if iterations > 1:
            [elapsed_ns] = self._loop.sample(ready, wait, iterations, 1)
        else:
            start_ns = now_ns()
            result = ready()
            if wait:
                wait()
            elapsed_ns = now_ns() - start_ns
        times_s.append(elapsed_ns / iterations / 1e9)
        self._count(elapsed_ns / iterations)
        return result

    def _count(self, call_ns: float) -> None:
        """A round counts as one call, and the rest of the time as that call's setup."""
        whole_ns = max(1, self._loop.now_ns() - self._began_ns)
        if self._order is None:
            if not self.has_ended:
                self._reply(FirstCall(round(call_ns), max(0, whole_ns - round(call_ns))))
            return
        self._rounds_ns.append(call_ns)
        calls, blocks = self._order
        if len(self._rounds_ns) == calls * blocks:
            each_ns, self._rounds_ns = self._rounds_ns, []
            wall_ns = [round(sum(each_ns[at * calls : (at + 1) * calls])) for at in range(blocks)]
            cpu_ns = (cpu_time_ns() - self._began_cpu_ns) * sum(wall_ns) // whole_ns
            self._reply(Sampled(wall_ns, cpu_ns, {}, max(0, whole_ns - sum(wall_ns))))
