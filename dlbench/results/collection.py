"""Several result files, sorted by machine and by date."""

import functools
import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dlbench.results.comparison import RunComparison, compare_runs
from dlbench.results.gate import with_regressions
from dlbench.results.grouping import grouped
from dlbench.results.reader import ResultFile
from dlbench.results.records import Group, Header
from dlbench.results.rows import Row, disturbed_share, summarise
from dlbench.worker.process import no_collections

_NOISIEST = 3


def unfinished(header: Header, rows: Sequence[Row]) -> str | None:
    done, planned = len({row.group for row in rows}), header.planned_groups
    return f"it has {done:,} of its {planned:,} groups" if done < planned else None


@dataclass(frozen=True, eq=False)
class StoredRun:
    name: str
    header: Header
    rows: list[Row]
    noisiest: list[tuple[float, Group]]  # By their share of disturbed samples.
    groups: list[Group]  # Kept only where there is another file to compare with.
    gpus: tuple[str, ...]

    @property
    def day(self) -> str:
        return self.header.started[:10]

    @property
    def unfinished(self) -> str | None:
        return unfinished(self.header, self.rows)

    @functools.cached_property
    def timed(self) -> list[Row]:
        return [row for row in self.rows if row.timing and not row.entry.layers]

    @functools.cached_property
    def cases(self) -> set[str]:
        return {row.entry.case for row in self.rows if not row.entry.layers}

    @property
    def machine(self) -> str:
        """Files that agree in this are taken to be from one machine."""
        return ", ".join([self.header.machine.in_brief, *self.gpus])


@dataclass(frozen=True)
class RunPair:
    old: StoredRun
    new: StoredRun
    comparison: RunComparison

    @property
    def names(self) -> list[str]:
        apart = self.old.machine != self.new.machine
        return [
            side.name + (f" ({side.machine})" if apart else "") for side in (self.old, self.new)
        ]

    @property
    def title(self) -> str:
        return " over ".join(reversed(self.names))


def sort_sources(sources: Sequence[StoredRun]) -> list[StoredRun]:
    """Machines keep their order, and each one's files go from old to new."""

    def placed(source: StoredRun) -> StoredRun:
        """A run on the CPU does not say what GPU it had, but another run may."""
        alike = [other for other in sources if other.header.machine.in_brief == source.machine]
        gpus = {machine.gpus for machine in alike if machine.gpus}
        return replace(source, gpus=gpus.pop()) if len(gpus) == 1 else source

    known = list(map(placed, sources))
    machines = list(dict.fromkeys(source.machine for source in known))
    return sorted(known, key=lambda source: (machines.index(source.machine), source.header.started))


# Records form no cycles, and searching a large file's for some takes half of the time.
@no_collections()
def read_source(
    path: Path, warn: Callable[[str], None], name: str = "", keep: bool = False
) -> StoredRun:
    file = ResultFile(path, warn)
    return _source(file.header, file.groups(), name, keep)


@no_collections()
def read_runs(path: Path, warn: Callable[[str], None]) -> list[StoredRun]:
    """Reads the runs of a file, which may be several joined into one."""
    return [_source(header, groups) for header, groups in ResultFile(path, warn).runs()]


def _source(header: Header, read: Iterable[Group], name: str = "", keep: bool = False) -> StoredRun:
    rows: list[Row] = []
    groups = []
    noisiest: list[tuple[float, Group]] = []
    for group in read:
        rows += (summary := summarise(group))
        groups += [group] if keep else []
        if timed := [row for row in summary if row.timing and not row.entry.layers]:
            noisiest = noisiest_of([*noisiest, (disturbed_share(timed), group)])
    gpus = sorted({row.gpu.name for row in rows if row.gpu and row.gpu.name})
    return StoredRun(name, header, with_regressions(rows), noisiest, groups, tuple(gpus))


def noisiest_of(groups: Sequence[tuple[float, Group]]) -> list[tuple[float, Group]]:
    return heapq.nlargest(_NOISIEST, groups, key=lambda item: item[0])


def latest_rows(sources: Sequence[StoredRun]) -> list[Row]:
    """Takes each row as one machine last measured it.

    A new row drops its earlier rivals too, so that times from different runs do not stand beside
    one ratio.
    """
    kept: list[list[Row]] = []
    for source in sources:
        whole = [row for row in source.rows if not row.entry.layers]
        again = {(row.entry.case, row.entry.label) for row in whole}
        kept = [old for old in kept if again.isdisjoint((r.entry.case, r.entry.label) for r in old)]
        kept += grouped(whole, lambda row: (row.group, row.entry.baseline)).values()
    return [row for rivals in kept for row in rivals]


def run_pairs(sources: Sequence[StoredRun]) -> list[RunPair]:
    """Pairs the runs that have cases in common.

    A machine's last file is set against the one before it, against its first, and against the first
    machine's last.
    """
    found = {}
    for position, new in enumerate(sources):
        before = [old for old in sources[:position] if old.cases & new.cases]
        earlier = [old for old in before if old.machine == new.machine]
        others = [old for old in before if old.machine == before[0].machine != new.machine]
        for role, olds in enumerate([earlier[-1:], earlier[:1], others[-1:]]):
            for old in olds:
                found[role, new.machine, frozenset(old.cases & new.cases)] = old, new
    compared = [
        RunPair(old, new, compare_runs((old.header, old.groups), (new.header, new.groups)))
        for old, new in dict.fromkeys(found.values())
    ]
    return [run_pair for run_pair in compared if run_pair.comparison.pairs]
