"""Replicates that come from one process, and so may share its bias."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.stats.host_state import with_host_drift
from dlbench.stats.trimming import trimmed

_LEVEL = 0.05


def by_cluster(values: Sequence[float], clusters: Sequence[int]) -> list[list[float]]:
    return [
        [value for value, number in zip(values, clusters, strict=True) if number == cluster]
        for cluster in sorted(set(clusters))
    ]


def clusters_differ(logs: Sequence[float], clusters: Sequence[int]) -> bool:
    """Whether a one-way analysis of variance tells the clusters apart."""
    from scipy.special import fdtrc

    found, centre = by_cluster(logs, clusters), statistics.fmean(logs)
    among, within = len(found) - 1, len(logs) - len(found)
    if not (among and within):
        return False
    between = math.fsum(
        len(members) * (statistics.fmean(members) - centre) ** 2 for members in found
    )
    rest = math.fsum((log - statistics.fmean(members)) ** 2 for members in found for log in members)
    return bool(
        between and (not rest or fdtrc(among, within, between / among * within / rest) < _LEVEL)
    )


@dataclass(frozen=True, slots=True)
class Pooling:
    """How the replicates of a group's rows become evidence."""

    clusters: Sequence[int] = ()  # Each replicate's process, if they share some.
    trims: bool = False
    has_host_drift: bool = False
    contended: float = 0.0  # The largest share of a row's time that other programs made it wait.

    def independent(
        self, logs: Sequence[float], uneven: bool = False, other_kernels: bool = False
    ) -> list[float]:
        """Turns each replicate's log ratio into the values that an interval may rest on.

        Where a row's calls are `uneven`, trimming could drop the replicates that met a slow one.
        """
        trims = self.trims and not uneven
        if len(self.clusters) == len(logs) and clusters_differ(logs, self.clusters):
            centre = statistics.median if trims else statistics.fmean
            values = [centre(members) for members in by_cluster(logs, self.clusters)]
        else:
            values = trimmed(logs) if trims else list(logs)
        drifts = other_kernels and self.has_host_drift
        return with_host_drift(values, self.contended) if drifts else values
