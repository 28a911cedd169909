"""Do other frameworks' idle workers slow a turn? Target: a ratio under 1.03, on two threads.

Four frameworks share a group. Each has its usual row, whose turn starts the moment another's ends,
and a settled row on the same worker, which first runs alone until any spinning would be over.
"""

import argparse
import time

import side_by_side

from dlbench.specs.kernels.gemm import Gemm
from dlbench.workloads.kernel.cases import kernel_cases

SETTLE_S = 0.1


class Settled:
    """Wraps a workload, and then its executor."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def prepare(self, *arguments):
        self._inner.prepare(*arguments)
        return self

    def executor(self, *arguments):
        return Settled(self._inner.executor(*arguments))

    def sample(self, calls, blocks, timeout_s):
        end = time.monotonic() + SETTLE_S
        while time.monotonic() < end:
            self._inner.sample(calls, blocks, timeout_s)
        return self._inner.sample(calls, blocks, timeout_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    side_by_side.add_options(parser, budget_s=2)
    options = parser.parse_args()
    print("| shape | framework | among the others | settled | ratio [95%] |")
    print("| --- | --- | --: | --: | --- |")
    with side_by_side.new_pool() as pool:
        for size in (256, 1024):
            for ours, settled, _ in side_by_side.race(
                kernel_cases("gemm", [Gemm((size,) * 3)], {"threads": [2]})[0],
                options.framework,
                lambda row: Settled(row.workload),
                side_by_side.read_limits(options),
                pool,
            ):
                print(f"| {size}³ | {ours.entry.label} | {side_by_side.describe(ours, settled)} |")


if __name__ == "__main__":
    main()
