"""A step's time, set out by kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.results.step_parts import amount_of
from dlbench.stats.sums import Amount, total

Layers = Sequence[str]


@dataclass(frozen=True)
class Breakdown:
    step: Row
    whole: Amount
    parts: list[Row]
    empty_calls: list[Row]

    @property
    def name(self) -> str:
        return self.step.entry.name

    @property
    def kernels(self) -> Amount:
        return total((part.in_step.amount for part in self.parts if part.in_step), self.whole)

    @property
    def unaccounted(self) -> Amount:
        return self.whole - self.kernels

    @property
    def unmeasured(self) -> list[Row]:
        return [part for part in self.parts if part.in_step is None]

    def parts_of(self, kernel: str, layers: Layers = ()) -> list[Row]:
        """Lists all rows of that kernel, or the one that `layers` call."""
        return [
            part
            for part in self.parts
            if part.entry.benchmark == kernel and (not layers or layers[0] in part.entry.layers)
        ]

    def at_least(self, kernel: str, layers: Layers = ()) -> Amount:
        """Leaves out what failed to be measured."""
        amounts = [
            part.in_step.amount * (len(layers) / len(part.entry.layers) or 1)
            for part in self.parts_of(kernel, layers)
            if part.in_step
        ]
        return total(amounts, self.whole)

    def of(self, kernel: str, layers: Layers = ()) -> Amount | None:
        """Sums a kernel's time in the step, or gives None if any of it was not measured."""
        whole = all(part.in_step for part in self.parts_of(kernel, layers))
        return self.at_least(kernel, layers) if whole else None


def shapes_of(steps: Sequence[Breakdown], kernel: str) -> list[Layers]:
    """The sets of layers that, in each of the steps, all make the same call."""
    calls = [
        {layer: part.entry.case for part in step.parts_of(kernel) for layer in part.entry.layers}
        for step in steps
    ]
    layers = dict.fromkeys(layer for call in calls for layer in call)
    return list(grouped(layers, lambda layer: tuple(call.get(layer) for call in calls)).values())


def breakdowns(rows: Sequence[Row]) -> list[list[Breakdown]]:
    """Lists the explained steps of each group that `dlbench explain` measured in one run."""
    found = []
    for step, *rest in grouped(rows, lambda row: (row.group, row.entry.name)).values():
        parts = [row for row in rest if row.entry.layers and not row.entry.is_empty_call]
        if step.timing and parts and not step.entry.layers:
            empty = [row for row in rest if row.entry.is_empty_call]
            found.append(Breakdown(step, amount_of(step.timing.medians_s), parts, empty))
    return list(grouped(found, lambda item: item.step.group).values())
