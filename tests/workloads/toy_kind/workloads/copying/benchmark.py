"""`dlbench micro copy`."""

from dataclasses import dataclass

from dlbench.engine.executor import WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.plan import Case
from dlbench.engine.workload import Kind, Verified, Workload
from dlbench.results.records import Work
from dlbench.specs.options import Option, integer
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.operations.copying import LoadCopy, VerifyCopy
from dlbench.workloads.benchmark import Benchmark
from dlbench.workloads.measuring_options import MeasuringOptions
from dlbench.workloads.sweeps import combinations

NAMES = {"copy": "copy an array"}
OPTIONS = [Option("length", "N", integer(), "1000", "of the array")]


@dataclass(frozen=True)
class CopyWorkload(Workload):
    kind = Kind("copy")

    length: int

    def work(self):
        return Work(moved_bytes=16 * self.length, rate="bytes")

    def workers(self, contestant, replicate):
        return one_worker(contestant, WorkerSetup(), replicate)

    def executor(self, pool, keys, seed):
        return CopyExecutor(self, pool, keys, seed)


class CopyExecutor(WorkerExecutor):
    def prepare(self, timeout_s):
        self._load(LoadCopy(self._workload.length), timeout_s)

    def verify(self, number, timeout_s):
        reply = self._ask(VerifyCopy(number), timeout_s)
        if not reply.equal:
            raise Failure("wrong-result", "the copy differs")
        return Verified(reply.elapsed_ns, error=0.0)


def plan(options, planning):
    settings = combinations(OPTIONS, options.sweeps)
    return planning.groups(
        [Case("copy", setting, CopyWorkload(**setting)) for setting in settings], options
    )


def find(name):
    if name not in NAMES:
        return None
    return Benchmark(("micro", name), "Time a copy.", {"cases": OPTIONS}, MeasuringOptions, plan)
