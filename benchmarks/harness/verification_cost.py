"""Verifying DeepBench's largest GEMM and convolution, against measuring them. Target: under 1.

Checking is drawing inputs, the reference, placing, fetching and comparing. The checked calls, of
which the first also gives `first_call_s`, are listed apart. Measuring is the rest of the row.
"""

import argparse
import time
from collections import Counter

import side_by_side

from dlbench.engine import contestants
from dlbench.engine.group_run import GroupRun
from dlbench.engine.kernel_team import KernelTeam
from dlbench.engine.plan import Limits, Versus, plan_groups
from dlbench.micro.cases import kernel_cases
from dlbench.micro.shapes import tabled_specs

spent_s = Counter()
verify = KernelTeam.verify


def timed_verify(team, trial, timeout_s):
    start = time.monotonic()
    verified = verify(team, trial, timeout_s)
    spent_s["calls"] += verified.elapsed_ns / 1e9
    spent_s["checking"] += time.monotonic() - start - verified.elapsed_ns / 1e9
    return verified


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", default="torch")
    parser.add_argument("--replicates", type=int)
    options = parser.parse_args()
    KernelTeam.verify = timed_verify
    found = contestants.resolve(contestants.parse_requests([options.framework]))
    for kernel in ("conv", "gemm"):
        largest = max(tabled_specs(kernel, None, [], {}, print), key=lambda spec: spec.flops(False))
        [planned] = plan_groups(kernel_cases(kernel, [largest], {}), found, Versus())
        spent_s.clear()
        with side_by_side.new_pool() as pool:
            limits = Limits(2, replicates=options.replicates)
            group = GroupRun(planned, limits, pool, side_by_side.Quiet()).measure()
        measuring_s = group.elapsed_s - sum(spent_s.values())
        print(
            f"{planned.id}: {group.rows[0].status}; measuring {measuring_s:.1f} s; checking "
            f"{spent_s['checking']:.1f} s, and {spent_s['calls']:.1f} s in the checked calls"
        )


if __name__ == "__main__":
    main()
