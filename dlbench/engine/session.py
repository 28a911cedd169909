"""Runs a plan into a result file."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from dlbench import native
from dlbench.engine.cluster.agent import follow
from dlbench.engine.cluster.jobs import LauncherJob, current_job
from dlbench.engine.cluster.launching import Hosts
from dlbench.engine.cluster.world import start_ranks
from dlbench.engine.estimate import Estimator
from dlbench.engine.measuring import Measurer
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup
from dlbench.engine.replication import plan_replication
from dlbench.engine.resuming import new_header, open_output
from dlbench.engine.workers.checkouts import Checkouts
from dlbench.engine.workers.pool import WorkerPool
from dlbench.errors import DiskFull, OptionError
from dlbench.results.grouping import grouped
from dlbench.results.records import Group
from dlbench.results.writer import SaveError
from dlbench.system.disturbances import find_disturbances
from dlbench.system.limits import busy_shares, cpus_by_preference
from dlbench.system.machine import describe_machine

_LONGEST_BATCH_S = 16.0


@dataclass(frozen=True)
class Session:
    groups: Sequence[PlannedGroup]
    stem: str  # Of the result file's name, unless there is an `output`.
    output: Path | None
    resume: bool
    notes: Sequence[str]
    selected: Sequence[PlannedGroup]  # To be measured now. A resumed file may hold the others.
    retry_failed: bool
    checkouts: Checkouts
    suite: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.retry_failed and not self.resume:
            raise OptionError("retry_failed", "it needs --resume, to find the rows that failed")

    def run(
        self, command: Sequence[str], progress: Observer
    ) -> tuple[Path | None, BaseException | None]:
        """The result file, and the Ctrl-C or the failed write that cut the run short, if any did.

        A job's tasks but the first have no file.
        """
        with contextlib.closing(self.checkouts):
            return self._run(command, progress)

    def _run(
        self, command: Sequence[str], progress: Observer
    ) -> tuple[Path | None, BaseException | None]:
        native.bound()
        once = any(group.rows[0].workload.kind.once_in_a_job for group in self.groups)
        job, say = current_job() if once else None, progress.note
        if job and job.task:
            follow(job)
            return None, None
        if self.resume or not (self.output and self.output.exists()):  # Else it is refused below.
            for group in self.selected:
                self._check_out(group, say)
        header = new_header(command, self.groups[0].limits.seed, describe_machine())
        header = replace(header, planned_groups=len(self.selected), suite=list(self.suite))
        writer, finished = open_output(
            self.output, self.stem, self.resume, header, self.groups, say
        )
        rest = self._left_to_measure(finished, say)
        stopped: BaseException | None = None
        # This process's own BLAS threads would spin on into a worker's turn.
        with contextlib.closing(writer), threadpool_limits(1):
            for line in dict.fromkeys([*self.notes, *_tight_deadlines(self.groups)]):
                say(line)
            try:
                busy = busy_shares(0.2)
                for disturbance in find_disturbances(header.machine, busy):
                    if disturbance.serious:
                        say(f"warning: {disturbance.message}")
                measure_groups(
                    rest,
                    cpus_by_preference(busy),
                    self.checkouts,
                    lambda group: writer.append(replace(group, retry=group.id in finished)),
                    progress,
                    job,
                )
            except (KeyboardInterrupt, SaveError, DiskFull) as error:
                say("interrupted" if isinstance(error, KeyboardInterrupt) else f"error: {error}")
                stopped = error
        more = "; the same command with --resume measures the rest" if stopped else ""
        say(f"results are in {writer.path}{more}")
        return writer.path, stopped

    def _check_out(self, group: PlannedGroup, say: Callable[[str], None]) -> None:
        for row in group.rows:
            if (revision := row.contestant.revision) and not row.workload.refusal(row.contestant):
                self.checkouts.prepare(revision, say)
                baseline = group.rows[row.entry.baseline].contestant.revision
                if baseline and group.limits.gate is not None:
                    self.checkouts.require_built(baseline, revision)

    def _left_to_measure(
        self, finished: Mapping[str, int], say: Callable[[str], None]
    ) -> list[PlannedGroup]:
        """Lists the groups to measure, given the failed rows in each that the file has."""
        if failed := sum(finished.get(group.id, 0) for group in self.selected):
            fate = "measured again" if self.retry_failed else "kept, unless you add --retry-failed"
            say(f"its failed rows ({failed}) are {fate}")
        return [
            group
            for group in self.selected
            if group.id not in finished or (self.retry_failed and finished[group.id])
        ]


def _has_budget(group: PlannedGroup) -> bool:
    return not (group.runner or any(row.workload.sampling.epochs for row in group.rows))


def _is_open_ended(group: PlannedGroup) -> bool:
    prepares = group.rows[0].workload.kind.is_slow_to_prepare
    return bool(group.limits.detect or prepares or not _has_budget(group))


def _tight_deadlines(groups: Sequence[PlannedGroup]) -> Iterator[str]:
    for limits in (group.limits for group in groups if _has_budget(group)):
        if (limits.timeout_s or math.inf) <= limits.budget_s:
            budget = f"a budget of {limits.budget_s:g} s"
            yield f"warning: --timeout leaves no room for {budget}; lower --budget"


def measure_groups(
    groups: Sequence[PlannedGroup],
    cpus: list[int],
    checkouts: Checkouts,
    keep: Callable[[Group], None],
    progress: Observer,
    job: LauncherJob | None = None,
) -> None:
    """Measures the groups in new workers, which have all ended when it returns."""
    batches, names = _batches(groups), _short_names(groups)
    estimator = Estimator()
    estimates_s = [sum(map(estimator.group_s, batch)) for batch in batches]
    with contextlib.ExitStack() as ending:
        progress.begin(estimates_s, any(map(_is_open_ended, groups)))
        ending.callback(progress.end)
        hosts, fork = Hosts(cpus), any(group.limits.start == "fork" for group in groups)
        ending.callback(hosts.close)
        ranks = functools.partial(start_ranks, hosts)
        pool = WorkerPool(cpus, progress.starting_workers, fork, progress.note, ranks, checkouts)
        ending.callback(pool.close)
        if job:
            hosts.gather(job)
        measurer = Measurer(pool, progress)
        for batch in batches:
            first, *others = batch
            progress.begin_group(names[first.id] + (f", and {len(others)} more" if others else ""))
            measured = measurer.measure(*batch)
            for group in measured:
                keep(group)
            progress.end_group(measured[-1])


def _short_names(groups: Sequence[PlannedGroup]) -> dict[str, str]:
    """Names each group by its benchmark, and by the parts of its id that vary within that."""
    names = {}
    for benchmark, alike in grouped(groups, lambda group: group.rows[0].entry.benchmark).items():
        parts = [group.id.removeprefix(benchmark).split("/") for group in alike]
        shared = set(parts[0]).intersection(*parts)
        for group, own in zip(alike, parts, strict=True):
            varied = "/".join(part for part in own if part not in shared)
            names[group.id] = f"{benchmark} {varied}".rstrip()
    return names


def _batches(groups: Sequence[PlannedGroup]) -> list[list[PlannedGroup]]:
    """Neighbours whose replicates take turns. A kill loses a whole batch, so each is short."""

    def can_join(batch: list[PlannedGroup]) -> bool:
        sampling_s = sum(group.limits.budget_s * len(group.rows) for group in batch)
        return sampling_s <= _LONGEST_BATCH_S and all(
            plan_replication(group).reloads
            and not _is_open_ended(group)
            and group.rows[0].entry.benchmark == batch[0].rows[0].entry.benchmark
            for group in (batch[0], batch[-1])
        )

    batches: list[list[PlannedGroup]] = []
    for group in groups:
        if batches and can_join([*batches[-1], group]):
            batches[-1].append(group)
        else:
            batches.append([group])
    return batches
