"""Verifying DeepBench's largest GEMM and convolution, against measuring them. Target: under 1.

Checking is drawing inputs, the reference, placing, fetching and comparing. The checked calls, of
which the first also gives `first_call_s`, are listed apart. Measuring is the rest of the row.
"""

import argparse
import time
from collections import Counter

import side_by_side

from dlbench.engine import contestants
from dlbench.engine.measuring import Measurer
from dlbench.engine.plan import SamplingLimits, plan_groups
from dlbench.workloads.kernel.cases import kernel_cases
from dlbench.workloads.kernel.shapes import tabled_specs
from dlbench.workloads.kernel.workload import KernelExecutor

spent_s = Counter()
verify = KernelExecutor.verify


def timed_verify(executor, number, timeout_s):
    start = time.monotonic()
    verified = verify(executor, number, timeout_s)
    spent_s["calls"] += verified.elapsed_ns / 1e9
    spent_s["checking"] += time.monotonic() - start - verified.elapsed_ns / 1e9
    return verified


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", default="torch")
    parser.add_argument("--replicates", type=int)
    options = parser.parse_args()
    KernelExecutor.verify = timed_verify
    found = contestants.resolve(contestants.parse_contestants([options.framework]))
    limits = SamplingLimits(2, replicates=options.replicates)
    for kernel in ("conv", "gemm"):
        largest = max(tabled_specs(kernel, None, [], {}, print), key=lambda spec: spec.flops(False))
        [planned] = plan_groups(kernel_cases(kernel, [largest], {}), found, limits)
        spent_s.clear()
        with side_by_side.new_pool() as pool:
            [group] = Measurer(pool).measure(planned)
        measuring_s = group.elapsed_s - sum(spent_s.values())
        print(
            f"{planned.id}: {group.rows[0].status}; measuring {measuring_s:.1f} s; checking "
            f"{spent_s['checking']:.1f} s, and {spent_s['calls']:.1f} s in the checked calls"
        )


if __name__ == "__main__":
    main()
