"""dlbench's CUDA-event timing beside its peers', on a real GPU with PyTorch.

Target: for an 8192³ bfloat16 GEMM, within 2% of torch.cuda.Event and of synchronised wall time.
Each ratio is paired over rounds, in which the timers take turns.
"""

import random
import statistics
import sys
import time

from dlbench import native
from dlbench.errors import InputError
from dlbench.report.numbers import duration, ratio_with_interval
from dlbench.stats.intervals import paired_ratio
from dlbench.system.cuda import gpu_uuid

ROUNDS, CALLS = 12, 20


def by_torch_events(torch, call):
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    call()
    stop.record()
    torch.cuda.synchronize()
    return start.elapsed_time(stop) / 1e3


def by_wall_clock(torch, call):
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(torch, title, call):
    stream = torch.cuda.current_stream().cuda_stream

    def ours(cold):
        times_ns = native.bound().sample_cuda(call, torch.cuda.synchronize, CALLS, 0, stream, cold)
        return statistics.median(times_ns) / 1e9

    def repeated(timer):
        return lambda: statistics.median(timer(torch, call) for _ in range(CALLS))

    timers = {
        "dlbench, warm": lambda: ours(False),
        "dlbench, cold": lambda: ours(True),
        "torch.cuda.Event": repeated(by_torch_events),
        "synchronised wall time": repeated(by_wall_clock),
    }
    pairs = [("dlbench, warm", "torch.cuda.Event"), ("dlbench, warm", "synchronised wall time")]
    try:
        from triton.testing import do_bench
    except ImportError:
        print("triton is not installed, so do_bench is left out")
    else:
        timers["triton do_bench (cold)"] = lambda: do_bench(call, 5, 30, return_mode="median") / 1e3
        pairs += [(f"dlbench, {cache}", "triton do_bench (cold)") for cache in ("warm", "cold")]
    for timer in timers.values():
        timer()
    times, order = {name: [] for name in timers}, random.Random(0)
    for _ in range(ROUNDS):
        for name in order.sample(list(timers), len(timers)):
            times[name].append(timers[name]())
    print(title)
    for name, own in times.items():
        print(f"  {name}: {duration(statistics.median(own), 4)}")
    for first, second in pairs:
        ratio = ratio_with_interval(paired_ratio(times[first], times[second]))
        print(f"  {first} over {second}: {ratio}")


def main():
    try:
        gpu_uuid(0)
    except InputError as error:
        print(f"skipped: {error}", file=sys.stderr)
        return
    import torch

    a, b, y = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    compare(torch, "8192³ bfloat16 GEMM", lambda: torch.mm(a, b, out=y))
    compare(torch, "an empty kernel: the floor", lambda: torch.cuda._sleep(0))


if __name__ == "__main__":
    main()
