"""Turns what a group's workloads and contestants are into its policy, and its processes.

An import is most of a replicate's cost. Replicates may share one where what differs from one
import to the next is small, or is the same for all of the rows and so leaves their ratios alone.
"""

from dataclasses import dataclass, replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.schedule import pilot
from dlbench.engine.schedule.policy import GroupPolicy
from dlbench.engine.workers.key import WorkerKey
from dlbench.frameworks.catalogue import find_framework
from dlbench.stats.intervals import MARGIN

_QUICK_IMPORT_BYTES = 100 << 20
_FORKS_A_SECOND, _MOST_FORKS = 12, 24
_LEAST_RELOADS = 6
_NATIVE_ORIGINS = 2  # Enough to notice an import that does move the ratio.
_MOST_SHARING = 4  # More replicates would narrow an interval to where one import could matter.


def _source(who: Contestant) -> tuple[object, ...]:
    """What decides a process's state once it has imported its framework."""
    return who.framework, who.python, who.variables, who.revision


def _imports_quickly(row: PlannedRow) -> bool:
    return find_framework(row.contestant.framework).resident_bytes <= _QUICK_IMPORT_BYTES


@dataclass(frozen=True)
class Replication:
    policy: GroupPolicy
    origins: int | None = None  # The processes that replicates take in turn. None is one each.
    reloads: bool = False  # A replicate loads its case anew in that process.
    forks: bool = False  # A replicate is a fork of that process.
    shares_import: bool = False  # All replicates of a framework are forks of one import.

    def keys(self, row: PlannedRow, replicate: int) -> list[WorkerKey]:
        origin = replicate % self.origins if self.origins else replicate
        keys = row.workload.workers(row.contestant, origin if self.reloads else replicate)
        is_shared = self.reloads or self.shares_import
        if not (self.forks or (is_shared and not _imports_quickly(row))):
            return keys
        source = (*_source(row.contestant), self.reloads, keys[0].imports, keys[0].needless)
        number = 0 if is_shared else origin
        return [replace(key, parent=key.parent or (source, key.setup, number)) for key in keys]

    @property
    def imports(self) -> int:
        """Counts the first replicates whose workers are worth starting during a preparation."""
        if self.forks:
            return self.origins or 1
        return self.policy.replicates if self.shares_import else 0


def _policy(group: PlannedGroup, most: int = 0, forks: bool = False) -> GroupPolicy:
    limits, rows = group.limits, group.rows
    has_epochs = any(row.workload.sampling.epochs for row in rows)
    usual = limits.replicates or (1 if has_epochs else pilot.default_replicates(limits.budget_s))
    alike = len({row.contestant.framework for row in rows}) == 1
    alike = alike and not any(row.entry.layers for row in rows)
    # Several threads take long to get back up to speed, as do built-in workloads' tensors.
    asked = {(row.entry.asked.get("device"), row.entry.asked.get("threads")) for row in rows}
    has_revisions = rows[0].contestant.revision is not None
    short_turns = has_revisions or (alike and forks and asked == {("cpu", 1)})
    return GroupPolicy(
        usual,
        limits.replicates or max(usual, most),
        equal_calls=alike or short_turns,
        short_turns=short_turns,
        is_gated=has_revisions or limits.gate is not None,
    )


def plan_replication(group: PlannedGroup) -> Replication:
    limits, rows = group.limits, group.rows
    base = pilot.default_replicates(limits.budget_s)
    samplings = [row.workload.sampling for row in rows]
    if limits.start:
        return Replication(_policy(group))
    sources = {_source(row.contestant) for row in rows}
    if all(sampling.forks for sampling in samplings):
        quick = all(map(_imports_quickly, rows))
        # Only then are all of a round's workers forks of one process.
        alike = len(sources) == 1 and find_framework(rows[0].contestant.framework).forks
        setups = {(row.entry.asked.get("device"), row.entry.asked.get("threads")) for row in rows}
        alike = alike and len(setups) == 1 and rows[0].entry.asked.get("device") == "cpu"
        many = min(_MOST_FORKS, round(_FORKS_A_SECOND * limits.budget_s)) if quick or alike else 0
        is_coarse = limits.margin >= MARGIN and limits.gate is None and not limits.replicates
        is_native = is_coarse and all(sampling.shares_import for sampling in samplings)
        origins = (_NATIVE_ORIGINS if is_native else base) if alike and not quick else None
        return Replication(_policy(group, many, forks=True), origins, forks=True)
    # An import moves a built-in kernel by under 1%. That matters between two builds of a framework.
    apart = len(sources) == len({row.contestant.framework for row in rows})
    coarse = limits.margin >= MARGIN and not limits.replicates and base > pilot.LEAST_REPLICATES
    plain = not any(row.contestant.revision or row.workload.has_device_time() for row in rows)
    if apart and coarse and plain and all(sampling.reloads for sampling in samplings):
        return Replication(_policy(group, _LEAST_RELOADS), pilot.LEAST_REPLICATES, reloads=True)
    may_share = all(sampling.shares_import or sampling.reloads for sampling in samplings)
    is_shared = apart and plain and limits.margin >= MARGIN and may_share
    policy = _policy(group)
    return Replication(policy, shares_import=is_shared and policy.replicates <= _MOST_SHARING)
