"""Interleaves dlbench's rows with rivals of the harness's own, in one group of the real engine."""

import contextlib
import dataclasses
import functools
import json
import os
import signal
import subprocess
from pathlib import Path

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from dlbench.engine import contestants
from dlbench.engine.cluster.launching import Hosts
from dlbench.engine.cluster.world import start_ranks
from dlbench.engine.measuring import Measurer
from dlbench.engine.plan import PlannedGroup, SamplingLimits, plan_groups
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Samples, Verified
from dlbench.report.numbers import duration, ratio_with_interval
from dlbench.results.rows import summarise

FRAMEWORKS = "numpy,torch,tensorflow,mxnet"
CPUS = sorted(os.sched_getaffinity(0))


class HandwrittenLoops:
    """The baseline's processes, one for each replicate, stopped between their turns."""

    def __init__(self, module_of="by_{}".format):
        self._module_of, self._processes = module_of, {}

    def ask(self, key, request):
        if key not in self._processes:
            threads = key.setup.threads
            script = Path(__file__).with_name("handwritten") / "loop.py"
            pinned = CPUS[:threads] if threads < len(CPUS) else []
            module = self._module_of(key.contestant.framework)
            command = [key.contestant.python, script, module, threads, *pinned]
            self._processes[key] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                process_group=0,
            )
            self._processes[key].stdout.readline()
        process = self._processes[key]
        os.killpg(process.pid, signal.SIGCONT)
        print(json.dumps(request), file=process.stdin, flush=True)
        reply = json.loads(process.stdout.readline())
        os.killpg(process.pid, signal.SIGSTOP)
        return reply

    def close(self):
        for process in self._processes.values():
            os.killpg(process.pid, signal.SIGKILL)  # With any server of its own.
            process.wait()


class Handwritten(Executor):
    """A workload, and its executor, that is the hand-written loop for another workload's case."""

    def __init__(self, workload, contestant, loops):
        self._workload, self._contestant, self._loops = workload, contestant, loops
        self._replicate = -1
        self.routes = set()

    def __getattr__(self, name):
        return getattr(self._workload, name)

    def workers(self, contestant, replicate):
        return []

    def deliver(self, group, position):
        return group.rows[position]

    def has_device_time(self):
        return False

    def executor(self, pool, keys, seed):
        self._replicate += 1
        [self._key] = self._workload.workers(self._contestant, self._replicate)
        return self

    def prepare(self, *arguments):
        """As a workload it has nothing to prepare, and as an executor it loads its case."""
        return self if arguments[1:] else self.load()

    def load(self):
        workload = self._workload
        case = {"spec": workload.spec._asdict(), "backward": workload.job.backward}
        self.routes.add(self._loops.ask(self._key, {"kernel": workload.name, **case}))

    def verify(self, number, timeout_s):
        return Verified(self.sample(1, 1, timeout_s).wall_ns[0], None)

    def sample(self, calls, blocks, timeout_s):
        times_s = self._loops.ask(self._key, {"calls": calls, "blocks": blocks})
        return Samples([round(time_s * 1e9) for time_s in times_s], 0)


def race(case, frameworks, rival, limits, pool):
    """Yields dlbench's row, the rival's row and the rival's workload, for each framework."""
    found = contestants.resolve(contestants.parse_contestants([frameworks]))
    [planned] = plan_groups([case], found, limits)
    rows = []
    for row in planned.rows:
        entry = replace(row.entry, baseline=len(rows))
        rows.append(dataclasses.replace(row, entry=entry, workload=rival(row)))
        rows.append(dataclasses.replace(row, entry=entry))
    with threadpool_limits(1):
        [group] = Measurer(pool).measure(PlannedGroup(planned.id, rows, limits))
    summary = summarise(group)
    yield from zip(summary[1::2], summary[::2], (row.workload for row in rows[::2]), strict=True)


def describe(ours, theirs):
    if not ours.ratio:
        return f"{ours.status}: {ours.reason or theirs.reason}"
    times = [duration(row.timing.time_s.value, 3) for row in (ours, theirs)]
    return " | ".join([*times, ratio_with_interval(ours.ratio)])


def add_options(parser, budget_s):
    parser.add_argument("--framework", default=FRAMEWORKS)
    parser.add_argument("--budget", type=float, default=budget_s)
    parser.add_argument("--replicates", type=int, default=5)


def read_limits(options):
    return SamplingLimits(options.budget, replicates=options.replicates)


@contextlib.contextmanager
def new_pool():
    with contextlib.closing(Hosts(CPUS)) as hosts:
        pool = WorkerPool(CPUS, start_ranks=functools.partial(start_ranks, hosts))
        with contextlib.closing(pool):
            yield pool
