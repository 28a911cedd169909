"""Interleaves callables as the engine does its workers. Stretches of time stand for replicates."""

import contextlib
import functools
import os
import random
import time
from collections.abc import Callable, Sequence

import psutil

from dlbench.engine.load import LoadMeter
from dlbench.engine.schedule import pilot, scouting
from dlbench.engine.schedule.device import device_turn
from dlbench.engine.schedule.order import balanced_orders
from dlbench.native import Loop, Setup
from dlbench.results.records import Replicate, Turn
from dlbench.worker.device_time import CUPTI, by_cupti
from dlbench.worker.operation import DeviceSampled, Sampled, time_blocks
from dlbench.worker.waiting import with_waits

_STRETCHES = 10
_LOOKS, _LOOK_S = 10, 0.005


def _busy_children() -> set[int]:
    """Those that go on working while no callable runs. They are rivals, where a pool is not."""
    busy = psutil.Process().children(recursive=True)
    for _ in range(_LOOKS):
        if busy := list(filter(_is_running, busy)):
            time.sleep(_LOOK_S)
    return {child.pid for child in busy}


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() == psutil.STATUS_RUNNING
    return False


def interleave(
    loop: Loop,
    calls: Sequence[Callable[..., object]],
    setup: Setup | None,
    first_ns: Sequence[int],
    setup_ns: int,
    budget_s: float,
) -> list[list[Replicate]]:
    """For each callable, its stretches. The two times are those of calls already made."""
    timed = [with_waits(call, setup) for call in calls]

    def sample(position: int, count: int, blocks: int) -> Sampled:
        sampled = time_blocks(loop, timed[position], count, blocks)
        return sampled._replace(wall_ns=[max(1, time) for time in sampled.wall_ns])

    def pilot_s(position: int) -> float:
        def time_call_s(count: int) -> float:
            sampled = sample(position, count, 1)
            return (sampled.wall_ns[0] + sampled.setup_ns) / count / 1e9

        first_s = (first_ns[position] + setup_ns) / 1e9
        return min(pilot.warm_up(time_call_s, first_s, None, budget_s / 4))

    times_s = [pilot_s(position) for position in range(len(calls))]
    affordable = int(budget_s / pilot.LEAST_ROUNDS / max(times_s))
    count = max(pilot.LEAST_REPLICATES, min(_STRETCHES, affordable))
    schedule = pilot.schedule(times_s, budget_s / count)
    orders = balanced_orders(len(calls), random.Random(0))
    meter = LoadMeter([os.getpid()], sorted(os.sched_getaffinity(0)), rivals=_busy_children())

    def scout(position: int) -> scouting.SlowCalls:
        def time_scouted(count: int, blocks: int) -> tuple[list[float], float]:
            sampled, load = meter.during(lambda: sample(position, count, blocks))
            return scouting.in_seconds(sampled.wall_ns, sampled.cpu_ns, load)

        return scouting.scout(
            time_scouted, times_s[position], budget_s / count, budget_s, allowance_s
        )

    allowance_s, draws = scouting.BUDGETS * budget_s, random.Random(0)
    found, most = list(map(scout, range(len(calls)))), scouting.MOST_ALLOWANCES * scouting.BUDGETS
    schedule, factor = scouting.make_room(schedule, found, most)
    count = scouting.fewer_replicates(count, factor)
    stretches: list[list[Replicate]] = [[] for _ in calls]
    for _ in range(count):
        for own, share, time_ns in zip(stretches, schedule.shares, first_ns, strict=True):
            own.append(Replicate(first_call_ns=time_ns, warm_up_ns=[], calls=share.calls, turns=[]))
        for _ in range(schedule.rounds):
            draw = draws.random()
            for position in next(orders):
                share = schedule.shares[position].varied(draw, times_s[position])
                sampled, load = meter.during(
                    functools.partial(sample, position, share.calls, share.blocks)
                )
                turn = Turn(start_s=0, wall_ns=sampled.wall_ns, cpu_ns=sampled.cpu_ns, load=load)
                stretches[position][-1].turns.append(turn)
    return stretches


def add_device_turns(
    loop: Loop,
    calls: Sequence[Callable[..., object]],
    setup: Setup | None,
    stretches: Sequence[Sequence[Replicate]],
) -> None:
    """As many as each stretch has of wall time. Raises NoDeviceTime."""
    timed = [with_waits(call, setup) for call in calls]
    orders = balanced_orders(len(calls), random.Random(0))

    def sample(position: int, method: str, count: int) -> DeviceSampled:
        return DeviceSampled(by_cupti(loop, *timed[position], count))

    try:
        for same in zip(*stretches, strict=True):
            for turns in zip(*(own.turns for own in same), strict=True):
                for position in next(orders):
                    count = same[position].calls * len(wall_ns := turns[position].wall_ns)
                    call_s, sampler = (
                        sum(wall_ns) / count / 1e9,
                        functools.partial(sample, position),
                    )
                    same[position].device_turns.append(device_turn(sampler, CUPTI, count, call_s))
    finally:
        loop.stop_tracing()
