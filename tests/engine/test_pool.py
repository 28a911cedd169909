import contextlib
import os
import signal

from dlbench.engine.pool import WorkerPool
from dlbench.engine.team import Seat
from dlbench.specs.settings import Setup
from tests.running import contestant


def test_workers_are_reused_until_memory_is_needed():
    first, second = (Seat(contestant("numpy"), Setup(), replicate) for replicate in range(2))
    with contextlib.closing(WorkerPool([])) as pool:
        pool.seat_all([first], [second], 0)
        processes = [pool.worker(seat).process for seat in (first, second)]
        pool.seat_all([second], [], 0)
        assert pool.worker(second).process is processes[1]
        assert processes[0].alive
        pool.seat_all([second], [], spare_bytes=2**60)
        assert [process.alive for process in processes] == [False, True]
    assert not processes[1].alive


def test_a_worker_that_died_while_idle_is_replaced():
    seat = Seat(contestant("numpy"), Setup(), 0)
    with contextlib.closing(WorkerPool([])) as pool:
        pool.seat_all([seat], [], 0)
        pid = pool.worker(seat).process.pid
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        pool.seat_all([seat], [], 0)
        assert pool.worker(seat).process.pid != pid
