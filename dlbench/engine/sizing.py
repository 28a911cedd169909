"""`--detect`: a short pilot, from whose scatter the real run is sized once."""

import math
from collections.abc import Callable
from dataclasses import replace

from dlbench.engine.observer import Observer
from dlbench.engine.plan import PlannedGroup
from dlbench.results.records import Group
from dlbench.results.rows import summarise
from dlbench.stats.power import MOST_REPLICATES, log_ratios, replicates_to_detect

_PILOT_REPLICATES = 5
_REPLICATE_S = 0.3
_LONGEST_REPLICATE_S = 3.0


def size_to_detect(
    planned: PlannedGroup, measure: Callable[[PlannedGroup], Group], observer: Observer
) -> PlannedGroup:
    """Sizes a group from a pilot, whose samples are set aside so that they bias no verdict."""
    limits = planned.limits
    assert limits.detect is not None
    pilot = _sized(planned, _PILOT_REPLICATES, _REPLICATE_S, quiet_wait_s=0)
    rows = summarise(measure(pilot))
    needed, compared = _PILOT_REPLICATES, any(row.ratio for row in rows)
    for row in rows:
        if row.timing:
            # A row with no rival is sized by its own time's scatter.
            medians_s = row.timing.medians_s
            alone = [] if compared else log_ratios(medians_s, [1] * len(medians_s))
            if len(logs := row.log_ratios or alone) > 1:
                needed = max(needed, replicates_to_detect(logs, limits.detect, needed))
    count = min(needed, MOST_REPLICATES)
    replicate_s = min(_REPLICATE_S * needed / count, _LONGEST_REPLICATE_S)
    sized = _sized(planned, count, replicate_s, limits.quiet_wait_s)
    doubt = ", which is the most and may not be enough" if needed > count else ""
    observer.note(
        f"{planned.id}: to find {limits.detect * 100:g}%, taking {count} replicates and "
        f"{math.ceil(sized.limits.budget_s)} s a row{doubt}"
    )
    return sized


def _sized(planned: PlannedGroup, count: int, each_s: float, quiet_wait_s: float) -> PlannedGroup:
    budget_s = round(count * each_s, 3)
    limits = replace(planned.limits, budget_s=budget_s, replicates=count, quiet_wait_s=quiet_wait_s)
    return replace(planned, limits=limits)
