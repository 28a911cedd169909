"""The hand-written baseline: a plain timing loop that imports nothing from dlbench.

Usage: loop.py MODULE THREADS [CPU...]. Each line on stdin is a JSON request. For a new kernel it
races every route in the module, keeps the fastest, and from then on times that one.
"""

import ctypes
import importlib
import json
import os
import statistics
import sys
import time
import timeit

LEAD_IN_S = 0.01


def fastest(routes):
    times = {}
    for name, call in routes.items():
        call()
        call()
        times[name] = []
    for _ in range(5 if len(routes) > 1 else 0):
        for name, call in routes.items():
            end = time.perf_counter() + 0.01
            while time.perf_counter() < end:
                times[name].append(timeit.timeit(call, number=1))
    return min(routes, key=lambda name: statistics.median(times[name] or [0]))


def restart_peak_memory():
    """Building the model, and compiling it, do not count."""
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")


def peak_memory_bytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def main():
    module_name, threads, *cpus = sys.argv[1:]
    for name in ("OMP", "OPENBLAS", "MKL"):
        os.environ[name + "_NUM_THREADS"] = threads
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="1", MXNET_ENGINE_TYPE="NaiveEngine")
    os.environ.update(PJRT_NPROC=threads, HF_HUB_DISABLE_TELEMETRY="1")
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # It would treat an operand as a constant.
    if module_name not in ("by_grpc", "by_socket"):  # Transfers have the stock allocator.
        # Freed memory stays with the process, so that outputs cost no page faults.
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)
    if cpus:
        os.sched_setaffinity(0, map(int, cpus))
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    module = importlib.import_module(module_name)
    print("null", file=replies)
    for line in sys.stdin:
        request = json.loads(line)
        if "kernel" in request:
            routes = getattr(module, request["kernel"])(request["backward"], **request["spec"])
            reply = fastest(routes)
            timer = timeit.Timer(routes[reply])
            del routes
        elif "model" in request or "route" in request:
            if "route" in request:
                timer = timeit.Timer(module.load(request["route"], int(threads)))
            else:
                timer = timeit.Timer(getattr(module, request["model"])(request["batch"], 1e-6))
            timer.timeit(2)
            reply = restart_peak_memory()
        elif "decoder" in request:
            timer = module.Decoder(**request["decoder"])
            reply = restart_peak_memory()
        elif "memory" in request:
            reply = peak_memory_bytes()
        else:
            # Untimed calls first: this loop is measured as if it had been running all along.
            end = time.perf_counter() + LEAD_IN_S
            while time.perf_counter() < end:
                timer.timeit(1)
            reply = timer.repeat(request["blocks"], request["calls"])
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
