"""`--fail-on-regression` within one run: which rows fail it, and which could hide a slowdown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dlbench.results.reader import has_failed, is_disk_full
from dlbench.results.rows import Row
from dlbench.results.served import gave_way
from dlbench.stats.significance import chance_if_at_least, chance_if_at_most, holm


@dataclass(frozen=True)
class Gate:
    judged: list[Row]  # Each has an interval against its baseline. The next four are among them.
    regressions: list[Row]
    slower: list[Row]  # But within the limit.
    faster: list[Row]
    open: list[Row]  # No regression is shown, and the interval reaches past the limit.
    broken: list[Row]  # Each failed, has no time, or gave way to a load, unlike its baseline.
    differing: list[Row]  # Each returned another result than its baseline.
    unjudged: list[tuple[Row, Row]]  # Each with its baseline.
    baselines: list[Row]
    others: list[Row]  # All but the baseline revision's. If one fails, so does the command.

    @property
    def has_failed(self) -> bool:
        return bool(self.regressions or self.broken or self.differing)

    @property
    def unmeasured(self) -> list[tuple[Row, Row]]:
        """The unjudged rows that could hide any slowdown, as those that a baseline lacks cannot."""
        return [
            (row, baseline)
            for row, baseline in self.unjudged
            if row.timing and (baseline.timing or baseline.status == "unavailable")
        ]


def judge_run(rows: Sequence[Row]) -> Gate | None:
    """Judges a run's rows, or gives None if it has no gate."""
    gated = [row for row in rows if row.gate is not None and not row.entry.layers]
    if not gated:
        return None
    baselines = {(row.group, row.entry.baseline): row for row in gated if row.is_planned_baseline}
    pairs = [
        (row, baselines.get((row.group, row.entry.baseline), row))
        for row in gated
        if not row.is_planned_baseline
    ]
    judged = [
        row
        for row, baseline in pairs
        if baseline.timing and len(row.log_ratios) > 1 and not row.withheld
    ]
    above = holm([chance_if_at_most(row.log_ratios, 0) for row in judged])
    below = holm([chance_if_at_least(row.log_ratios, 0) for row in judged])
    regressions, slower, faster, doubtful = [], [], [], []
    for row, is_above, is_below in zip(judged, above, below, strict=True):
        assert row.ratio is not None
        most = 1 + (row.gate or 0.0)
        if is_above and row.ratio.value > most:
            regressions.append(row)
        elif (row.ratio.high or 0.0) > most:
            doubtful.append(row)
        elif is_above and row.verdict == "slower":
            slower.append(row)
        elif is_below and row.verdict == "faster":
            faster.append(row)
    broken = [
        row
        for row, baseline in pairs
        if has_failed(row)
        or (row.entry.revision and baseline.timing and not row.timing)
        or gave_way(baseline.served, row.served)
    ]
    differing = [row for row, _ in pairs if row.withheld == "differs"]
    placed, firsts = set(map(id, [*judged, *broken, *differing])), list(baselines.values())
    unjudged = [(row, baseline) for row, baseline in pairs if id(row) not in placed]
    # An old revision may well lack what a new benchmark calls.
    excused = {id(row) for row in firsts if row.entry.revision and not is_disk_full(row)}
    others = [row for row in rows if id(row) not in excused]
    return Gate(
        judged, regressions, slower, faster, doubtful, broken, differing, unjudged, firsts, others
    )


def with_regressions(rows: list[Row]) -> list[Row]:
    """Marks the rows of one run that fail its gate."""
    if (gate := judge_run(rows)) is None:
        return rows
    found = dict.fromkeys(map(id, gate.judged), False)
    found |= dict.fromkeys(map(id, [*gate.regressions, *gate.broken, *gate.differing]), True)
    return [replace(row, regression=found.get(id(row))) for row in rows]
