"""Two result files, matched row by row."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dlbench.results.call_costs import counts_slow_calls
from dlbench.results.contention import Cause, contended_turns, has_enough_turns
from dlbench.results.edits import describe_edits
from dlbench.results.mean_calls import spread_means_ns, turn_costs
from dlbench.results.records import Group, Header, Measured, Metric, Replicate, Turn
from dlbench.results.rows import Row, summarise
from dlbench.results.served import Flaw, gave_way, unlike
from dlbench.stats.between_runs import Run, Shift, TurnReading, shift, with_observed_drift
from dlbench.stats.yardstick import contention, quiet_level

Recorded = tuple[Header, Sequence[Group]]


class _Counted(NamedTuple):
    replicate: Replicate
    turns: list[tuple[Turn, float]]  # Those that a ratio rests on, each with its mean call.


_Found = tuple[list[_Counted], Row]


def _spoiled_by(row: Row) -> Cause | None:
    """Unlike `Row.spoiled_by`, this leaves its baseline out: that plays no part between runs."""
    return row.contention.cause if row.contention and row.contention.spoiled else None


def _flaw(old: Row, new: Row) -> Flaw | None:
    if not (old.served and new.served):
        return None
    return (
        new.served.flaw or old.served.flaw or unlike(old.served, new.served, [old.route, new.route])
    )


@dataclass(frozen=True)
class Pair:
    old: Row
    new: Row
    shift: Shift | None  # None unless both have a time, by one method.
    metric: Metric = "wall"

    def time_s(self, row: Row) -> float | None:
        """Gives either row's time, by the metric."""
        if row.served and row.timing:
            return row.timing.metric_s.value
        timing = row.timing.device if row.timing and self.metric == "device" else row.timing
        return timing.time_s.value if timing else None

    @property
    def broke(self) -> bool:
        return self.old.status == "ok" != self.new.status or gave_way(
            self.old.served, self.new.served
        )

    @property
    def flaw(self) -> Flaw | None:
        return _flaw(self.old, self.new)

    @property
    def spoiled(self) -> list[tuple[str, Cause]]:
        """Names each run in which contention left too few turns for a verdict, and its cause."""
        causes = {"old": _spoiled_by(self.old), "new": _spoiled_by(self.new)}
        return [(which, cause) for which, cause in causes.items() if cause and self.shift]


@dataclass(frozen=True)
class RunComparison:
    pairs: list[Pair]
    only_old: list[Row]
    only_new: list[Row]
    differences: list[str]  # In the machine or the set-up.
    edits: list[str]  # Of the user's files.


def _rows(groups: Sequence[Group]) -> list[_Found]:
    return [
        (_counted(measured, row), row)
        for group in groups
        for measured, row in zip(group.rows, summarise(group), strict=True)
    ]


def _counted(measured: Measured, row: Row) -> list[_Counted]:
    """Keeps the replicates that count, without their contended turns, unless that leaves none."""
    kept, keeps_all = [], bool(_spoiled_by(row))
    for replicate, causes in zip(measured.replicates, contended_turns(measured), strict=True):
        if keeps_all or has_enough_turns(causes):
            means_ns = spread_means_ns(turn_costs(replicate, causes))
            turns = zip(replicate.turns, means_ns, causes, strict=True)
            clean = [(turn, mean_ns) for turn, mean_ns, cause in turns if keeps_all or not cause]
            kept.append(_Counted(replicate, clean))
    return kept


# What makes two rows the same, strictest first. A case and a label do not always suffice: the
# steps that one `explain` run takes apart can share a kernel.
_MATCHED_BY: list[Callable[[Row], Hashable]] = [
    lambda row: (row.entry.case, row.entry.label, row.group, row.entry.name, *row.entry.layers),
    lambda row: (row.entry.case, row.entry.label),
    lambda row: (row.entry.case, row.entry.framework),
]


def _match(old: Sequence[_Found], new: Sequence[_Found]) -> dict[int, int]:
    """Maps old positions to new ones. A row that could be either of two matches neither."""

    def unique(
        rows: Sequence[_Found], taken: Container[int], key: Callable[[Row], Hashable]
    ) -> dict[Hashable, int]:
        keys = {index: key(row) for index, (_, row) in enumerate(rows) if index not in taken}
        counts = Counter(keys.values())
        return {identity: index for index, identity in keys.items() if counts[identity] == 1}

    matches: dict[int, int] = {}
    for key in _MATCHED_BY:
        before, after = unique(old, matches, key), unique(new, set(matches.values()), key)
        matches.update(
            {index: after[identity] for identity, index in before.items() if identity in after}
        )
    return dict(sorted(matches.items()))


def _run(replicates: Sequence[_Counted], row: Row, level: float | None) -> Run:
    if row.kind == "transfer" and "server" in row.entry.parameters:
        level = None  # The yardstick sees neither the link nor the other machine.
    return [
        [
            TurnReading(
                [math.log(time / replicate.calls) for time in turn.wall_ns],
                math.log(turn.yardstick_ns[0]) if known else None,
                contention(turn.yardstick_ns) - (level or 0) if known else 0.0,
                math.log(mean_ns) if counts_slow_calls(row.kind, row.entry) else None,
            )
            for turn, mean_ns in turns
            for known in [level is not None and len(turn.yardstick_ns) > 1]
        ]
        for replicate, turns in replicates
    ]


def _device_run(replicates: Sequence[_Counted]) -> Run:
    return [
        [
            TurnReading(
                list(map(math.log, turn.span_ns)),
                None,
                0.0,
                math.log(statistics.fmean(turn.span_ns)),
            )
            for turn in replicate.device_turns
        ]
        for replicate, _ in replicates
    ]


def _served_shift(old: Row, new: Row) -> Shift | None:
    """Sets two runs' mean latencies or capacities against each other, if they mean anything."""
    assert old.served is not None
    assert new.served is not None
    if _flaw(old, new):
        return None
    before, after = (
        [[TurnReading([log], None, 0.0, log)] for log in map(math.log, served.costs_s)]
        for served in (old.served, new.served)
    )
    found = shift(before, after)
    return replace(found, scatter=None) if _spoiled_by(old) or _spoiled_by(new) else found


def _shift(old: _Found, new: _Found, level: float | None, metric: Metric) -> Shift | None:
    if not (old[1].timing and new[1].timing):
        return None
    if old[1].served and new[1].served:
        return _served_shift(old[1], new[1])
    if metric == "device":
        before, after = old[1].timing.device, new[1].timing.device
        if not (before and after and before.method == after.method):
            return None
        found = shift(_device_run(old[0]), _device_run(new[0]))
        return replace(found, scatter=None) if _spoiled_by(old[1]) or _spoiled_by(new[1]) else found
    if not (_spoiled_by(old[1]) or _spoiled_by(new[1])):
        return shift(_run(*old, level), _run(*new, level))
    # The yardstick cannot correct for waiting, and no interval would cover it.
    return replace(shift(_run(*old, None), _run(*new, None)), scatter=None)


def compare_runs(old: Recorded, new: Recorded, metric: Metric | None = None) -> RunComparison:
    """Compares two runs by `metric` or else, if both rows were measured for it, device time."""
    before, after = _rows(old[1]), _rows(new[1])
    readings = [
        contention(turn.yardstick_ns)
        for replicates, _ in before + after
        for replicate in replicates
        for turn, _ in replicate.turns
        if len(turn.yardstick_ns) > 1
    ]
    # The yardstick says nothing of one processor against another.
    same_processor = old[0].machine.cpu == new[0].machine.cpu
    level = quiet_level(readings) if readings and same_processor else None
    matches = _match(before, after)
    matched = [(before[one], after[other]) for one, other in matches.items()]
    metrics = [
        metric or (one.metric if one.metric == other.metric else "wall")
        for (_, one), (_, other) in matched
    ]
    shifts = {
        index: found
        for index, (one, other) in enumerate(matched)
        if (found := _shift(one, other, level, metrics[index]))
    }
    shifts = dict(zip(shifts, with_observed_drift(list(shifts.values())), strict=True))
    pairs = [
        Pair(one[1], other[1], shifts.get(n), metrics[n]) for n, (one, other) in enumerate(matched)
    ]
    only_old, only_new = (
        [row for index, (_, row) in enumerate(rows) if index not in taken]
        for rows, taken in [(before, set(matches)), (after, set(matches.values()))]
    )
    was, now = ([(row.kind, row.entry) for _, row in found] for found in (before, after))
    return RunComparison(
        pairs,
        only_old,
        only_new,
        _differences(old[0], new[0], pairs),
        describe_edits(was, now),
    )


def _facts(header: Header) -> dict[str, object]:
    machine = header.machine
    return {
        "processor": machine.cpu,
        "cores": machine.cores,
        "CPU quota": machine.cpu_quota,
        "memory": f"{machine.memory_bytes / 2**30:.0f} GiB",
        "system": machine.system,
        "governor": machine.governor,
        "dlbench": header.dlbench,
        "seed": header.seed,
        **machine.variables,
    }


def _row_facts(row: Row) -> dict[str, object]:
    runtime, gpu = row.runtime, row.gpu
    if runtime is None or row.timing is None:
        return {}
    return {
        "label": row.entry.label,
        "framework": row.entry.framework,
        "version": runtime.version,
        "Python": runtime.python,
        "libraries": runtime.libraries,
        "route": row.route,
        "variables": row.entry.variables or "unset",
        **row.entry.options,
        "GPU": gpu and f"{gpu.name}, driver {gpu.driver}",
    }


def _differences(old: Header, new: Header, pairs: Sequence[Pair]) -> list[str]:
    sides = [("", _facts(old), _facts(new))]
    sides += [
        (f"{pair.new.entry.label}'s ", _row_facts(pair.old), _row_facts(pair.new))
        for pair in pairs
        if pair.shift
    ]
    found = [
        f"{whose}{name} was {before.get(name, 'unset')}, and is {after.get(name, 'unset')}"
        for whose, before, after in sides
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
    shares = [
        (p.old.timing.cpu_share, p.new.timing.cpu_share)
        for p in pairs
        if p.old.timing and p.new.timing
    ]
    if changed := sum(min(both) < 0.8 * max(both) for both in shares):
        found.append(
            f"in {changed} rows, CPU time over wall time changed by more than a fifth, so the code "
            "waits more or less than it did, or something competed for its processors"
        )
    return list(dict.fromkeys(found))
