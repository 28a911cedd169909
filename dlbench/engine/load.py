"""Measures a turn's Load, from the kernel's accounts of a row's processes and processors."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeVar

import psutil

from dlbench.results.records import Load
from dlbench.system.limits import read_text
from dlbench.system.quota import throttle_counter

T = TypeVar("T")

_throttle_counter = functools.cache(throttle_counter)


class _Reading(NamedTuple):
    now_ns: int
    waited_ns: dict[str, int]  # By thread.
    own_ns: dict[int, int]  # By process.
    throttled_ns: int
    idle_ns: int
    system_ns: int  # Interrupts, and what a hypervisor took.
    stolen_ns: int


def _cpu_time_ns(process: psutil.Process) -> int:
    """Reads a process's CPU clock, with its ended threads and children."""
    times = process.cpu_times()
    reaped_s = times.children_user + times.children_system
    return time.clock_gettime_ns(~process.pid << 3 | 2) + round(reaped_s * 1e9)


def _growth(before: dict[T, int], after: dict[T, int]) -> int:
    return sum(max(0, count - before.get(key, 0)) for key, count in after.items())


class LoadMeter:
    """Make it after the warm-up, by when a user's code has started its child processes."""

    def __init__(
        self, pids: Sequence[int], cpus: Sequence[int], rivals: Container[int] = ()
    ) -> None:
        self._cpus, self._processes = cpus, dict[int, psutil.Process]()
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                family = [process, *process.children(recursive=True)]
                self._processes |= {
                    member.pid: member for member in family if member.pid not in rivals
                }

    def during(self, turn: Callable[[], T]) -> tuple[T, Load | None]:
        """The Load is None if there is no process to watch, or the kernel keeps no such account."""
        if not self._processes:
            return turn(), None
        before, result, after = self._read(), turn(), self._read()
        if not after.waited_ns:
            return result, None
        elapsed_ns, idle_ns = after.now_ns - before.now_ns, max(0, after.idle_ns - before.idle_ns)
        busy_ns = len(self._cpus) * elapsed_ns - idle_ns - (after.system_ns - before.system_ns)
        return result, Load(
            elapsed_ns=max(1, elapsed_ns),
            waited_ns=_growth(before.waited_ns, after.waited_ns),
            throttled_ns=max(0, after.throttled_ns - before.throttled_ns),
            idle_ns=idle_ns,
            rivals_ns=busy_ns - _growth(before.own_ns, after.own_ns),
            stolen_ns=max(0, after.stolen_ns - before.stolen_ns),
        )

    def _read(self) -> _Reading:
        waited_ns, own_ns = {}, {os.getpid(): time.process_time_ns()}
        for pid, process in self._processes.items():
            with contextlib.suppress(OSError, psutil.Error):  # It has ended.
                for thread in os.listdir(f"/proc/{pid}/task"):
                    if fields := read_text(f"/proc/{pid}/task/{thread}/schedstat").split():
                        waited_ns[thread] = int(fields[1])
                own_ns[pid] = _cpu_time_ns(process)
        times = psutil.cpu_times(percpu=True)
        # A container may list just its own processors, numbered from 0.
        cpu_times = [times[cpu % len(times)] for cpu in self._cpus]
        return _Reading(
            time.monotonic_ns(),
            waited_ns,
            own_ns,
            _throttle_counter()(),
            round(1e9 * sum(cpu.idle + cpu.iowait for cpu in cpu_times)),
            round(1e9 * sum(cpu.irq + cpu.softirq + cpu.steal for cpu in cpu_times)),
            round(1e9 * sum(cpu.steal for cpu in cpu_times)),
        )
