"""Runs a plan for a measuring command: measures, saves, prints and chooses the exit status."""

import argparse
import contextlib
from collections.abc import Sequence

from threadpoolctl import threadpool_limits

from dlbench import native
from dlbench.cli.console import say, show, wants_colour, warn
from dlbench.cli.measuring_options import read_limits
from dlbench.cli.progress import RunProgress
from dlbench.cli.report import read_run
from dlbench.cli.resuming import new_header, open_output
from dlbench.engine.group_run import GroupRun
from dlbench.engine.plan import Limits, PlannedGroup
from dlbench.engine.pool import WorkerPool
from dlbench.engine.sizing import size_to_detect
from dlbench.engine.training_run import TrainingRun, course_of
from dlbench.errors import InputError
from dlbench.report.formats import render
from dlbench.results.writer import ResultWriter, SaveError
from dlbench.system.disturbances import find_disturbances
from dlbench.system.limits import busy_shares, cpus_by_preference
from dlbench.system.machine import describe_machine


def run_plan(
    plan: Sequence[PlannedGroup],
    options: argparse.Namespace,
    command: Sequence[str],
    advice: Sequence[str],
) -> int:
    native.bound()
    limits, machine = read_limits(options), describe_machine()
    if limits.detect and any(course_of(group.rows[0]) for group in plan):
        raise InputError("--detect cannot size a training run; repeat it with --replicates")
    header = new_header(command, limits.seed, machine)
    writer, finished = open_output(options.output, options.resume, header, plan)
    stopped = 0
    # This process's own BLAS threads would spin on into a worker's turn.
    with contextlib.closing(writer), threadpool_limits(1):
        for line in advice:
            say(line)
        if limits.timeout_s is not None and limits.timeout_s <= limits.budget_s:
            warn(f"--timeout leaves no room for a budget of {limits.budget_s:g} s; lower --budget")
        try:
            busy = busy_shares(0.2)
            for disturbance in find_disturbances(machine, busy):
                if disturbance.serious:
                    warn(disturbance.message)
            remaining = [group for group in plan if group.id not in finished]
            _measure(remaining, limits, cpus_by_preference(busy), writer)
        except KeyboardInterrupt:
            say("interrupted")
            stopped = 130
        except SaveError as error:
            say(f"error: {error}")
            stopped = 1
    more = "; the same command with --resume measures the rest" if stopped else ""
    say(f"results are in {writer.path}{more}")
    run = read_run(writer.path, lambda message: None)
    show(render([run], options.format, wants_colour()))
    return stopped or int(any(row.status not in ("ok", "unsupported") for row in run[1]))


def _measure(
    plan: Sequence[PlannedGroup], limits: Limits, cpus: list[int], writer: ResultWriter
) -> None:
    open_ended = limits.detect or any(course_of(group.rows[0]) for group in plan)
    budget_s = None if open_ended else limits.budget_s
    progress = RunProgress([len(group.rows) for group in plan], budget_s)
    pool = WorkerPool(cpus, progress.starting_workers, limits.fork)
    with contextlib.closing(progress), contextlib.closing(pool):
        for planned in plan:
            progress.begin_group(planned.id)
            run = TrainingRun if course_of(planned.rows[0]) else GroupRun
            sized = size_to_detect(planned, limits, pool, progress) if limits.detect else limits
            group = run(planned, sized, pool, progress).measure()
            writer.append(group)
            progress.end_group(group.elapsed_s)
