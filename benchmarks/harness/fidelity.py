"""dlbench's time for a kernel, over that of the fastest hand-written loop. Target: at most 1.03."""

import argparse
import contextlib

import side_by_side
from side_by_side import Handwritten, HandwrittenLoops

from dlbench.specs.kernel import parameters_of
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.softmax import Softmax
from dlbench.workloads.kernel.cases import kernel_cases

BOTH = ("forward", "backward")
CASES = {
    "gemm": [(Gemm((256, 256, 256)), "forward"), (Gemm((1024, 1024, 1024)), "forward")],
    "conv": [(Conv((8, 64, 28, 28), (64, 3, 3), pad=(1, 1)), way) for way in BOTH],
    "batchnorm": [(BatchNorm((32, 64, 28, 28)), way) for way in BOTH],
    "rnn": [(Rnn("lstm", 256, 16, 25), way) for way in BOTH],
    "attention": [
        *[(Attention(1, 12, 4, 64, 512, 512), way) for way in BOTH],
        (Attention(1, 12, 4, 64, 1, 4096), "forward"),
    ],
    "norm": [(Norm((2048, 768), name), way) for name in ("layer", "rms") for way in BOTH],
    "softmax": [(Softmax((12, 512, 512)), way) for way in BOTH],
    "activation": [
        (Activation((512, 3072), name), way) for name in ("gelu", "silu") for way in BOTH
    ],
    "batched": [(Gemm((512, 512, 64), batch_size=12), "forward")],
}


def compare(kernels, threads, options):
    limits = side_by_side.read_limits(options)
    with side_by_side.new_pool() as pool, contextlib.closing(HandwrittenLoops()) as loops:

        def rival(row):
            return Handwritten(row.workload, row.contestant, loops)

        for kernel in kernels:
            for spec, direction in CASES[kernel]:
                sweeps = {"threads": [threads], "pass": [direction]}
                case = " ".join(map(str, [kernel, *parameters_of(spec).values(), direction]))
                [planned] = kernel_cases(kernel.replace("batched", "gemm"), [spec], sweeps)
                # A pair to a group, so that the two turns of a round are next to each other.
                for name in options.framework.split(","):
                    if (name, direction) == ("numpy", "backward"):
                        continue  # NumPy has no gradients of its own to compare with.
                    [(ours, theirs, loop)] = side_by_side.race(planned, name, rival, limits, pool)
                    figures, routes = side_by_side.describe(ours, theirs), sorted(loop.routes)
                    print(f"| {case} | {threads} | {name} | {figures} | {'; '.join(routes)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="+", choices=list(CASES))
    parser.add_argument("--threads", default="1,2")
    side_by_side.add_options(parser, budget_s=3)
    options = parser.parse_args()
    print("| case | threads | framework | dlbench | by hand | ratio [95%] | fastest by hand |")
    print("| --- | --: | --- | --: | --: | --- | --- |")
    for threads in options.threads.split(","):
        compare(options.kernels, int(threads), options)


if __name__ == "__main__":
    main()
