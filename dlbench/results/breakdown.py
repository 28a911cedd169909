"""A step's time, set out by kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dlbench.results.rows import Row
from dlbench.results.step_parts import amount_of
from dlbench.stats.sums import Amount, total

Place = tuple[str, str]  # A kernel and the first layer that calls it, whatever its layout.


def place_of(part: Row) -> Place:
    return part.entry.benchmark, part.entry.layers[0]


@dataclass(frozen=True)
class Breakdown:
    step: Row
    whole: Amount
    parts: list[Row]
    entry_s: float | None  # An empty call's time, which was taken off each kernel's in that mode.

    @property
    def name(self) -> str:
        return self.step.entry.name

    @property
    def kernels(self) -> Amount:
        return self._sum(self.parts)

    @property
    def unaccounted(self) -> Amount:
        return self.whole - self.kernels

    @property
    def unmeasured(self) -> list[Row]:
        return [part for part in self.parts if part.in_step is None]

    def of(self, kernel: str, layer: str | None = None) -> Amount | None:
        """Of a kernel, or of one of its shapes. None if any of that failed to be measured."""
        own = [
            part
            for part in self.parts
            if part.entry.benchmark == kernel and layer in (None, part.entry.layers[0])
        ]
        return self._sum(own) if all(part.in_step for part in own) else None

    def _sum(self, parts: Iterable[Row]) -> Amount:
        return total((part.in_step.amount for part in parts if part.in_step), self.whole)


def breakdowns(rows: Sequence[Row]) -> list[list[Breakdown]]:
    """For each group of one run that `dlbench explain` measured, its explained steps."""
    parts: dict[tuple[str, str], list[Row]] = {}
    ways_in = {}
    for row in rows:
        key = row.group, row.entry.name
        if row.entry.is_empty_call:
            ways_in[key] = row.timing.time_s.value if row.timing else None
        elif row.entry.layers:
            parts.setdefault(key, []).append(row)
    groups: dict[str, list[Breakdown]] = {}
    for row in rows:
        key = row.group, row.entry.name
        if row.timing and not row.entry.layers and key in parts:
            whole = amount_of(row.timing.medians_s)
            groups.setdefault(row.group, []).append(
                Breakdown(row, whole, parts[key], ways_in.get(key))
            )
    return list(groups.values())
