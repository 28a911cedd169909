"""Each row's seconds for one call: its typical call or, where its calls are uneven, their mean."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dlbench.results.device_time import DeviceTiming
from dlbench.results.mean_calls import call_times
from dlbench.results.records import METHOD, Entry, Group
from dlbench.stats.intervals import paired_ratio
from dlbench.stats.slow_calls import CallTimes, uneven_costs

_WITH_TAILS_APART = ("transfer", "allreduce")


@dataclass(frozen=True)
class CallCosts:
    """Holds each replicate's seconds for a call, by the row's position in its group."""

    typical: Mapping[int, list[float]]
    uneven: Mapping[int, list[float]]
    for_ratios: Mapping[int, list[float]]
    for_times: Mapping[int, list[float]]  # An older file keeps the times that its release gave.

    def unevenness(self, position: int) -> float | None:
        if position not in self.uneven:
            return None
        return paired_ratio(self.uneven[position], self.typical[position]).value


def _costs(
    group: Group, typical: Mapping[int, list[float]], times: Mapping[int, CallTimes]
) -> CallCosts:
    # An older file's turns were all alike, so a periodic slow call may have kept to one place.
    is_older = group.method < METHOD
    uneven = uneven_costs(times, beyond_doubt=is_older)
    counted = {**typical, **uneven}
    return CallCosts(typical, uneven, counted, typical if is_older else counted)


def counts_slow_calls(kind: str, entry: Entry) -> bool:
    """The slow calls of an explained step are left to its remainder, and not given to a kernel."""
    return kind not in _WITH_TAILS_APART and not entry.layers


def call_costs(
    group: Group,
    typical: Mapping[int, list[float]],
    spoiled: Collection[int],
    numbers: Sequence[int],
) -> CallCosts:
    """Costs the calls in the replicates `numbers`, for the rows that are not `spoiled`."""
    times = {
        position: call_times(group.rows[position], typical_s, numbers)
        for position, typical_s in typical.items()
        if position not in spoiled
        and counts_slow_calls(group.rows[position].kind, group.rows[position].entry)
    }
    return _costs(group, typical, times)


def device_costs(group: Group, devices: Mapping[int, DeviceTiming]) -> CallCosts:
    times = {
        position: CallTimes(device.medians_s, device.means_s, device.means_s)
        for position, device in devices.items()
        if counts_slow_calls(group.rows[position].kind, group.rows[position].entry)
    }
    return _costs(
        group, {position: device.medians_s for position, device in devices.items()}, times
    )
