"""Other programs, which compete with a trial for its processors and caches."""

import contextlib
import os
import subprocess
import sys

BURSTS = """
import os, random, sys, time
import numpy as np
os.sched_setaffinity(0, [int(sys.argv[1])])
a, big, parent = np.ones((256, 256), "f4"), np.ones(1 << 22), os.getppid()
share = float(sys.argv[2])
while os.getppid() == parent:
    end = time.monotonic() + random.expovariate(1 / 0.3)
    while time.monotonic() < end:
        a @ a, big.sum()
    time.sleep(random.expovariate(1 / 0.3) * (1 - share) / share)
"""
ONE_THREAD = {**os.environ, **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}}


@contextlib.contextmanager
def beside_rivals(cpus, share):
    """Each processor has one that works for that share of the time, in bursts of 0.3 s."""
    rivals = [
        subprocess.Popen([sys.executable, "-c", BURSTS, str(cpu), str(share)], env=ONE_THREAD)
        for cpu in (cpus if share else [])
    ]
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
