"""`--detect`: a short pilot, from whose scatter the real run is sized once."""

import dataclasses
import math

from dlbench.engine.group_run import GroupRun, Observer
from dlbench.engine.plan import Limits, PlannedGroup
from dlbench.engine.pool import WorkerPool
from dlbench.results.rows import summarise
from dlbench.stats.power import MOST_REPLICATES, log_ratios, replicates_to_detect

_PILOT_REPLICATES = 5
_REPLICATE_S = 0.3
_LONGEST_REPLICATE_S = 3.0


def size_to_detect(
    planned: PlannedGroup, limits: Limits, pool: WorkerPool, observer: Observer
) -> Limits:
    """The pilot's samples are not used again, so they cannot bias the verdict."""
    assert limits.detect is not None
    pilot = _sized(dataclasses.replace(limits, quiet_wait_s=0), _PILOT_REPLICATES, _REPLICATE_S)
    rows = summarise(GroupRun(planned, pilot, pool, observer).measure())
    needed, compared = _PILOT_REPLICATES, any(row.ratio for row in rows)
    for row in rows:
        if row.timing:
            # A row with no rival is sized by its own time's scatter.
            alone = not compared and log_ratios(row.timing.medians_s, [1] * _PILOT_REPLICATES)
            if logs := row.log_ratios or alone:
                needed = max(needed, replicates_to_detect(logs, limits.detect, needed))
    count = min(needed, MOST_REPLICATES)
    sized = _sized(limits, count, min(_REPLICATE_S * needed / count, _LONGEST_REPLICATE_S))
    doubt = ", which is the most and may not be enough" if needed > count else ""
    observer.note(
        f"{planned.id}: to find {limits.detect * 100:g}%, taking {count} replicates and "
        f"{math.ceil(sized.budget_s)} s a row{doubt}"
    )
    return sized


def _sized(limits: Limits, replicates: int, replicate_s: float) -> Limits:
    budget_s = round(replicates * replicate_s, 3)
    return dataclasses.replace(limits, budget_s=budget_s, replicates=replicates)
