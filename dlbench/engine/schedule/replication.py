"""How many replicates a group gets, and which processes serve them.

An import is most of a replicate's cost. Replicates may share one where what differs from one
import to the next is small, or is the same for all of the rows and so leaves their ratios alone.
"""

from dataclasses import dataclass, replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.schedule import pilot
from dlbench.engine.workers.key import WorkerKey
from dlbench.frameworks.catalogue import find_framework
from dlbench.stats.intervals import MARGIN

_QUICK_IMPORT_BYTES = 100 << 20
_FORKS_A_SECOND, _MOST_FORKS = 12, 24
_LEAST_RELOADS = 6
_LEAST_CALLS = 8  # In a replicate, for there to be more of them than usual.


def _source(who: Contestant) -> tuple[object, ...]:
    """What decides a process's state once it has imported its framework."""
    return who.framework, who.python, who.variables, who.revision


def _imports_quickly(row: PlannedRow) -> bool:
    return find_framework(row.contestant.framework).resident_bytes <= _QUICK_IMPORT_BYTES


@dataclass(frozen=True)
class Replication:
    usual: int
    most: int  # If the pilot shows that replicates are cheap.
    origins: int | None = None  # The processes that replicates take in turn. None is one each.
    reloads: bool = False  # A replicate loads its case anew in that process.
    forks: bool = False  # A replicate is a fork of that process.

    def keys(self, row: PlannedRow, replicate: int) -> list[WorkerKey]:
        origin = replicate % self.origins if self.origins else replicate
        keys = row.workload.workers(row.contestant, origin if self.reloads else replicate)
        if not (self.forks or (self.reloads and not _imports_quickly(row))):
            return keys
        source, number = (*_source(row.contestant), self.reloads), 0 if self.reloads else origin
        return [replace(key, parent=(source, key.setup, number)) for key in keys]

    def affordable(self, budget_s: float, call_s: float, beginning_s: float) -> int:
        """Given the slowest row's time for a call, and for loading, checking and warming up."""
        cheap = budget_s / max(_LEAST_CALLS * call_s, beginning_s / 2)
        return max(self.usual, min(self.most, int(cheap)))


def plan_replication(group: PlannedGroup) -> Replication:
    limits, rows = group.limits, group.rows
    base = pilot.default_replicates(limits.budget_s)
    usual, kinds = limits.replicates or base, [row.workload.kind for row in rows]
    if limits.start:
        return Replication(usual, usual)
    sources = {_source(row.contestant) for row in rows}
    if all(kind.forks for kind in kinds):
        quick = all(map(_imports_quickly, rows))
        # Only then are all of a round's workers forks of one process.
        alike = len(sources) == 1 and find_framework(rows[0].contestant.framework).forks
        setups = {(row.entry.asked.get("device"), row.entry.asked.get("threads")) for row in rows}
        alike = alike and len(setups) == 1 and rows[0].entry.asked.get("device") == "cpu"
        many = min(_MOST_FORKS, round(_FORKS_A_SECOND * limits.budget_s)) if quick or alike else 0
        origins = base if alike and not quick else None
        return Replication(usual, limits.replicates or max(usual, many), origins, forks=True)
    # An import moves a built-in kernel by under 1%. That matters between two builds of a framework.
    apart = len(sources) == len({row.contestant.framework for row in rows})
    coarse = limits.margin >= MARGIN and not limits.replicates and base > pilot.LEAST_REPLICATES
    plain = not any(row.contestant.revision or row.workload.has_device_time() for row in rows)
    if apart and coarse and plain and all(kind.reloads for kind in kinds):
        return Replication(usual, max(usual, _LEAST_RELOADS), pilot.LEAST_REPLICATES, reloads=True)
    return Replication(usual, usual)
