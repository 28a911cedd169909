"""Whether the times are right."""

import dataclasses
import statistics
from collections.abc import Iterator

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import one_worker
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.process import Request
from dlbench.gpu_checks.session import TIMEOUT_S, GpuSession, Outcome, judged
from dlbench.report.numbers import duration, ratio_with_interval
from dlbench.results.rows import Row
from dlbench.specs.settings import WorkerSetup
from dlbench.stats.intervals import paired_ratio
from dlbench.system.limits import default_threads
from dlbench.worker.device_time import CUPTI
from dlbench.worker.operations import gpu_probe
from dlbench.worker.server import LoadCase, Release

_REPLICATES = 3
_SIDE, _LONGER_SIDE = 4096, 4224  # 3.1% more, in whole tiles.


def _probe(
    bench: GpuSession, size: int, request: Request[gpu_probe.ProbeOperation, gpu_probe.Times]
) -> gpu_probe.Times:
    """Asks a worker that is apart from the others, since the profiler keeps CUPTI."""
    [key] = one_worker(bench.torch(), WorkerSetup(bench.device), -1)
    bench.pool.ensure_started([key], [], 0)
    process = bench.pool.worker(key).process
    try:
        process.ask(LoadCase(0, gpu_probe.LoadProbe(size)), TIMEOUT_S)
        return process.ask(request, TIMEOUT_S, 0)
    finally:
        if process.alive:
            process.ask(Release(0), TIMEOUT_S)


def _agree(times: gpu_probe.Times, within: float) -> Iterator[Outcome]:
    """Compares each of the other timers with CUPTI."""
    ours = times[CUPTI]
    for name, theirs in times.items():
        if name != CUPTI:
            middles = [statistics.median(times_s) for times_s in (theirs, ours)]
            ratio = middles[0] / middles[1]
            figures = (
                f"{name} {duration(middles[0] / 1e9, 4)}, CUPTI {duration(middles[1] / 1e9, 4)}"
            )
            paired = len(theirs) == len(ours) > 1
            shown = ratio_with_interval(paired_ratio(theirs, ours)) if paired else f"{ratio:.3f}"
            yield judged(abs(ratio - 1) <= within, f"{figures}: {shown}")


def tracing_leaves_no_cost(bench: GpuSession) -> Iterator[Outcome]:
    times = _probe(bench, 256, gpu_probe.AroundTracing(5, 500))
    before, after = (min(times[name]) / 1e9 for name in ("before", "after"))
    yield judged(after <= 1.1 * before, f"{duration(before, 3)} before, {duration(after, 3)} after")


def large_product(bench: GpuSession) -> Iterator[Outcome]:
    return _agree(_probe(bench, 8192, gpu_probe.AgainstWallTime(40)), 0.02)


def side_stream(bench: GpuSession) -> Iterator[Outcome]:
    return _agree(_probe(bench, 4096, gpu_probe.OnSideStream(50)), 0.05)


def small_product(bench: GpuSession) -> Iterator[Outcome]:
    return _agree(_probe(bench, 256, gpu_probe.AgainstProfiler(100)), 0.1)


def device_time_of_each(bench: GpuSession) -> Iterator[Outcome]:
    for row in bench.measure("micro gemm", bench.contestants, shape="256x256x256", metric="wall"):
        if row.timing and (device := row.timing.device):
            times = f"{duration(device.time_s.value, 3)} of {duration(row.timing.time_s.value, 3)}"
            cause = row.device_doubt or f"{device.launches} launched"
            sound = device.method == CUPTI and device.time_s.value < row.timing.time_s.value
            yield judged(sound, f"{row.entry.label}: {times} by {device.method}; {cause}")
        else:
            yield judged(False, f"{row.entry.label}: {row.reason or row.device_doubt}")


def cold_cache(bench: GpuSession) -> Iterator[Outcome]:
    options = {"shape": "1024x1024", "cache": "warm,cold", "versus": "cache", "replicates": 3}
    row = bench.measure("micro add", bench.contestants[:1], **options)[1]
    yield judged(row.ratio and row.ratio.value > 1.05, f"cold over warm: {_said(row)}")


def _said(row: Row) -> str:
    return f"{ratio_with_interval(row.ratio)} {row.verdict}" if row.ratio else str(row.reason)


def verdicts(bench: GpuSession) -> Iterator[Outcome]:
    """The comparisons share their processes, and each has new tensors."""
    one = bench.contestants[0]
    both = [one, dataclasses.replace(one, label="again")]
    keys = [key for who in both for n in range(_REPLICATES) for key in _keys(bench, who, n)]
    bench.pool.ensure_started(keys, [], 0)
    options = {"metric": "device", "replicates": _REPLICATES, "budget": 0.45, "dtype": "float16"}
    shape, longer = (f"{_SIDE}x{_SIDE}x{depth}" for depth in (_SIDE, _LONGER_SIDE))
    row = bench.measure("micro gemm", [one], shape=f"{shape},{longer}", versus="shape", **options)[
        1
    ]
    yield judged(row.verdict == "slower", f"3.1% more work in {one.label}: {_said(row)}")
    wanted, allowed, rows = *((20, 2) if bench.thorough else (2, 1)), list[Row]()
    while len(rows) < wanted and not bench.is_late:
        rows.append(bench.measure("micro gemm", both, shape=shape, seed=len(rows), **options)[1])
    false = [row for row in rows if row.verdict not in ("same", "unclear")]
    cut = "" if len(rows) == wanted else f", and time ran out before {wanted}"
    figures = f"the same work was called different in {len(false)} of {len(rows)}{cut}"
    shown = "; ".join(map(_said, false or rows[:2]))
    yield judged(
        len(false) <= allowed and not cut and all(r.ratio for r in rows), f"{figures}: {shown}"
    )


def _keys(bench: GpuSession, who: Contestant, replicate: int) -> list[WorkerKey]:
    return one_worker(who, WorkerSetup(bench.device, default_threads()), replicate)
