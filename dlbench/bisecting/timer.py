"""Answers the search's questions with interleaved runs of a planned command."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from dlbench.bisecting.search import Logs, Untestable
from dlbench.console.messages import say
from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.revisions import Revision
from dlbench.engine.session import Session, measure_groups
from dlbench.errors import DiskFull, InputError
from dlbench.report.noise import contention_warning
from dlbench.report.numbers import times
from dlbench.report.revisions import difference
from dlbench.results.reader import is_disk_full
from dlbench.results.records import Group
from dlbench.results.rows import Row, summarise
from dlbench.stats.intervals import geometric_mean
from dlbench.system import git
from dlbench.system.limits import busy_shares, cpus_by_preference

_KEPT_CHECKOUTS = 8  # A search comes back only to recent commits, and to the good one.


def describe_ratio(logs: Logs) -> str:
    return times(geometric_mean(list(map(math.exp, logs))))


class WorkerCommitTimer:
    def __init__(self, session: Session) -> None:
        """The session is planned for the good and the bad revision."""
        self._checkouts, self._groups = (
            session.checkouts,
            {group.id: group for group in session.selected},
        )
        ends = [row.contestant.revision for row in session.selected[0].rows]
        self.good, self.bad = filter(None, ends)
        self._recent: dict[Revision, None] = {}
        self._said: set[str] = set()
        self.differences: dict[tuple[str, str], str] = {}  # Of the results, by the two commits.

    def describe(self, commit: str) -> str:
        return f"{commit[:10]} ({git.subject_of(self.good.repository, commit)[:60]})"

    def tell(self, old: str, new: str, logs: Logs, finding: str) -> None:
        ratio = f"{describe_ratio(logs)} of {old[:10]}, in {len(logs)} replicates: " if logs else ""
        say(f"{self.describe(new)}: {ratio}{finding}")

    def run(self, old: str, new: str, cases: Sequence[str] | None) -> Mapping[str, Logs]:
        groups = [self._between(self._groups[case], old, new) for case in cases or self._groups]
        for row in (row for group in groups for row in group.rows):
            assert row.contestant.revision is not None
            self._check_out(row.contestant.revision)
        self._checkouts.require_built(
            *filter(None, (r.contestant.revision for r in groups[0].rows))
        )
        measured: list[Group] = []
        with threadpool_limits(1):
            cpus = cpus_by_preference(busy_shares(0.1))
            measure_groups(groups, cpus, self._checkouts, measured.append, Observer())
        pairs = {group.id: summarise(group) for group in measured}
        if full := next(
            (row for rows in pairs.values() for row in rows if is_disk_full(row)), None
        ):
            raise DiskFull(full.reason)
        faults = {case: fault for case, rows in pairs.items() if (fault := _fault(rows))}
        if len(faults) == len(pairs):
            raise Untestable(next(iter(faults.values())))
        for case, fault in faults.items():
            self._warn(f"{case} is left out: {fault}")
        rows = {case: pair[1] for case, pair in pairs.items() if case not in faults}
        if told := next(filter(None, map(difference, rows.values())), ""):
            self.differences[old, new] = told
        return dict(self._logs(rows))

    def _logs(self, rows: Mapping[str, Row]) -> Iterator[tuple[str, Logs]]:
        for case, row in rows.items():
            if warning := contention_warning(row):
                self._warn(f"a run gave {warning}")
            yield case, [] if warning else row.log_ratios

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(f"warning: {message}")

    def _between(self, group: PlannedGroup, *commits: str) -> PlannedGroup:
        return dataclasses.replace(group, rows=list(map(self._at, group.rows, commits)))

    def _at(self, row: PlannedRow, commit: str) -> PlannedRow:
        assert row.contestant.revision is not None
        name = {end.commit: end.name for end in (self.good, self.bad)}.get(commit, commit[:10])
        revision = dataclasses.replace(row.contestant.revision, name=name, commit=commit)
        return dataclasses.replace(
            row,
            entry=replace(row.entry, label=name, name=name, revision=commit),
            contestant=dataclasses.replace(row.contestant, label=name, revision=revision),
        )

    def _check_out(self, revision: Revision) -> None:
        try:
            self._checkouts.prepare(revision, say)
        except InputError as error:
            raise Untestable(str(error)) from None
        self._recent.pop(revision, None)
        self._recent[revision] = None
        for stale in list(self._recent)[:-_KEPT_CHECKOUTS]:
            del self._recent[stale]
            self._checkouts.discard(stale)


def _fault(rows: Sequence[Row]) -> str | None:
    return next((f"in {row.entry.name}, {row.reason}" for row in rows if not row.timing), None)
