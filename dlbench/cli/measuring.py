"""Runs a plan for a measuring command: measures, saves, prints and chooses the exit status."""

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from dlbench import native
from dlbench.cli.console import say, show, wants_colour, warn
from dlbench.cli.measuring_options import read_limits
from dlbench.cli.planning import Benchmark, Planning
from dlbench.cli.progress import RunProgress
from dlbench.cli.resuming import new_header, open_output
from dlbench.engine.cluster.agent import follow
from dlbench.engine.cluster.jobs import Job, current_job
from dlbench.engine.estimate import Estimator
from dlbench.engine.group_run import GroupRun
from dlbench.engine.model_team import ModelWorkload
from dlbench.engine.plan import Limits, PlannedGroup, Scheduled
from dlbench.engine.pool import WorkerPool
from dlbench.engine.rank_team import SumWorkload
from dlbench.engine.sizing import size_to_detect
from dlbench.engine.tool_run import ToolWorkload, run_tool
from dlbench.engine.training_run import TrainingRun, course_of
from dlbench.engine.unseated import Refused
from dlbench.errors import InputError
from dlbench.report.formats import render
from dlbench.results.collection import read_source
from dlbench.results.records import Group
from dlbench.results.writer import SaveError
from dlbench.system.disturbances import find_disturbances
from dlbench.system.limits import busy_shares, cpus_by_preference
from dlbench.system.machine import describe_machine


@dataclass(frozen=True)
class Run:
    plan: Sequence[Scheduled]
    command: Sequence[str]
    stem: str  # Of the result file's name.
    notes: Sequence[str]
    wanted: Callable[[PlannedGroup], bool] = lambda group: True
    on_group: Callable[[Group], None] = lambda group: None


def run_benchmark(benchmark: Benchmark, head: Sequence[str], words: Sequence[str]) -> int:
    options, planning = benchmark.parser.read(words), Planning()
    groups, limits = benchmark.plan(options, planning), read_limits(options)
    plan, stem = schedule(groups, limits), groups[0].rows[0].entry.benchmark
    return run_plan(Run(plan, [*head, *words], stem, planning.notes), options)


def schedule(groups: Sequence[PlannedGroup], limits: Limits) -> list[Scheduled]:
    if limits.detect and any(course_of(group.rows[0]) for group in groups):
        raise InputError("--detect cannot size a training run; repeat it with --replicates")
    return [(group, limits) for group in groups]


def run_plan(run: Run, options: argparse.Namespace) -> int:
    """`options` gives the result file and the format."""
    native.bound()
    job = current_job() if any(map(_runs_once_in_a_job, run.plan)) else None
    if job and job.task:
        follow(job)
        return 0
    machine, groups = describe_machine(), [group for group, _ in run.plan]
    header = new_header(run.command, run.plan[0][1].seed, machine)
    writer, finished = open_output(options.output, run.stem, options.resume, header, groups)
    stopped = 0
    # This process's own BLAS threads would spin on into a worker's turn.
    with contextlib.closing(writer), threadpool_limits(1):
        for line in dict.fromkeys([*run.notes, *_tight_deadlines(run.plan)]):
            say(line)
        try:
            busy = busy_shares(0.2)
            for disturbance in find_disturbances(machine, busy):
                if disturbance.serious:
                    warn(disturbance.message)
            rest = [item for item in run.plan if item[0].id not in finished and run.wanted(item[0])]
            _measure(rest, cpus_by_preference(busy), [writer.append, run.on_group], job)
        except KeyboardInterrupt:
            say("interrupted")
            stopped = 130
        except SaveError as error:
            say(f"error: {error}")
            stopped = 1
    more = "; the same command with --resume measures the rest" if stopped else ""
    say(f"results are in {writer.path}{more}")
    saved = read_source(writer.path, lambda message: None)
    show(render([(saved.header, saved.rows)], options.format, wants_colour()))
    return stopped or int(any(row.status not in ("ok", "unsupported") for row in saved.rows))


def _runs_once_in_a_job(scheduled: Scheduled) -> bool:
    """Kernels and transfers do not, so that a job can check each of its nodes."""
    workload = scheduled[0].rows[0].workload
    return isinstance(workload, SumWorkload | ModelWorkload | ToolWorkload | Refused)


def _is_open_ended(group: PlannedGroup) -> bool:
    return bool(course_of(group.rows[0])) or isinstance(group.rows[0].workload, ToolWorkload)


def _tight_deadlines(plan: Sequence[Scheduled]) -> Iterator[str]:
    for group, limits in plan:
        if (limits.timeout_s or math.inf) <= limits.budget_s and not _is_open_ended(group):
            budget = f"a budget of {limits.budget_s:g} s"
            yield f"warning: --timeout leaves no room for {budget}; lower --budget"


def _measure(
    plan: Sequence[Scheduled],
    cpus: list[int],
    listeners: Sequence[Callable[[Group], None]],
    job: Job | None,
) -> None:
    estimator = Estimator(with_imports=False)
    open_ended = any(limits.detect or _is_open_ended(group) for group, limits in plan)
    progress = RunProgress([estimator.group_s(*item) for item in plan], open_ended)
    pool = WorkerPool(
        cpus, progress.starting_workers, any(limits.fork for _, limits in plan), progress.note
    )
    with contextlib.closing(progress), contextlib.closing(pool):
        if job:
            pool.hosts.gather(job)
        for planned, limits in plan:
            progress.begin_group(planned.id)
            if isinstance(planned.rows[0].workload, ToolWorkload):
                pool.dismiss_all()  # It may want all of the memory, on the host and on a GPU.
                group = run_tool(planned, limits, progress.note)
            else:
                run = TrainingRun if course_of(planned.rows[0]) else GroupRun
                sized = size_to_detect(planned, limits, pool, progress) if limits.detect else limits
                group = run(planned, sized, pool, progress).measure()
            for listener in listeners:
                listener(group)
            progress.end_group(group.elapsed_s)
