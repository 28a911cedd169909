"""A model's step and memory in dlbench, over a hand-written script's. Targets: 1.05 and 1.15."""

import argparse
import contextlib

import side_by_side
from side_by_side import Handwritten, HandwrittenLoops

from dlbench.engine.workload import Verified
from dlbench.report.numbers import size
from dlbench.workloads.model.cases import choose_model, model_cases


class HandwrittenModel(Handwritten):
    def load(self):
        request = {"model": self._workload.network.name, "batch": self._workload.task.batch_size}
        self._loops.ask(self._key, request)

    def verify(self, number, timeout_s):
        elapsed_ns = super().verify(number, timeout_s).elapsed_ns
        return Verified(elapsed_ns, None, self._loops.ask(self._key, {"memory": True}))


def compare(model, framework, limits):
    [case] = model_cases(choose_model(model), {})
    # Fresh processes on both sides, so that no model inherits another's memory.
    with (
        side_by_side.new_pool() as pool,
        contextlib.closing(HandwrittenLoops("models_{}".format)) as loops,
    ):
        [(ours, theirs, _)] = side_by_side.race(
            case,
            framework,
            lambda row: HandwrittenModel(row.workload, row.contestant, loops),
            limits,
            pool,
        )
    cells = [model, framework, side_by_side.describe(ours, theirs)]
    if ours.ratio:
        peaks = [row.timing.peak_resident_bytes for row in (ours, theirs)]
        cells += [*map(size, peaks), f"{peaks[0] / peaks[1]:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="fcn5,alexnet,resnet,lstm")
    side_by_side.add_options(parser, budget_s=8)
    parser.set_defaults(framework="torch,tensorflow,mxnet")
    options = parser.parse_args()
    print("| model | framework | dlbench | by hand | ratio [95%] | memory | by hand | ratio |")
    print("| --- | --- | --: | --: | --- | --: | --: | --: |")
    for model in options.model.split(","):
        for framework in options.framework.split(","):
            compare(model, framework, side_by_side.read_limits(options))


if __name__ == "__main__":
    main()
