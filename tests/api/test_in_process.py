"""`compare` on a machine that is busy."""

import contextlib
import os
import subprocess
import sys

import psutil
import pytest

import dlbench
from dlbench.api import in_process
from dlbench.engine import load
from dlbench.results.records import Load
from tests.running import wait_until

pytestmark = pytest.mark.contention
CALLS = {"short": lambda: sum(range(500)), "long": lambda: sum(range(50_000))}


@contextlib.contextmanager
def child(*command):
    with subprocess.Popen(command) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def test_a_busy_loop_takes_the_verdict_away_even_if_this_process_started_it():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cpus)])
    try:
        with child("sh", "-c", "while :; do :; done"):
            result = dlbench.compare(CALLS, budget=0.5)
    finally:
        os.sched_setaffinity(0, cpus)
    long = result["long"]
    assert (long.verdict, long.ratio_low, long.ratio_high) == ("unclear", None, None)
    assert result.rows[1]["contended"] > 0
    assert "The machine was busy" in repr(result)
    assert "--threads" not in repr(result)


def test_only_children_that_work_between_the_calls_are_rivals():
    with child("sleep", "600") as idle, child(sys.executable, "-c", "while True: pass") as busy:
        wait_until(lambda: idle.status() == psutil.STATUS_SLEEPING)
        assert wait_until(lambda: in_process._busy_children() & {idle.pid, busy.pid}) == {busy.pid}


@pytest.mark.parametrize(("rivals_ns", "spoiled"), [(0, False), (50, True)])
def test_callables_that_wait_only_for_their_own_threads_keep_their_intervals(
    monkeypatch, rivals_ns, spoiled
):
    crowded = Load(elapsed_ns=100, waited_ns=300, rivals_ns=rivals_ns)
    monkeypatch.setattr(load.LoadMeter, "during", lambda _, turn: (turn(), crowded))
    result = dlbench.compare(CALLS, budget=0.02)
    assert (result["long"].ratio_high is None, result.rows[1]["contended"]) == (spoiled, 1)
