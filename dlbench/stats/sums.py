"""Sums and differences of interleaved times, and one as a share of another."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dlbench.stats.intervals import Estimate, student_t


@dataclass(frozen=True)
class Amount:
    """Seconds, of either sign. Amounts that meet must come from the same replicates."""

    value: float
    replicates: Sequence[float]

    def __add__(self, other: "Amount") -> "Amount":
        pairs = zip(self.replicates, other.replicates, strict=True)
        return Amount(self.value + other.value, [one + two for one, two in pairs])

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.value * factor, [item * factor for item in self.replicates])

    def __sub__(self, other: "Amount") -> "Amount":
        return self + other * -1

    @property
    def half_width(self) -> float | None:
        """Gives the half-width of Student's 95% interval."""
        if (count := len(self.replicates)) < 2:
            return None
        return student_t(count - 1) * statistics.stdev(self.replicates) / math.sqrt(count)

    @property
    def is_clear(self) -> bool:
        """Whether its interval leaves out zero."""
        return self.half_width is not None and abs(self.value) > self.half_width

    def estimate(self) -> Estimate:
        if (half := self.half_width) is None:
            return Estimate(self.value, None, None)
        return Estimate(self.value, self.value - half, self.value + half)

    def share_of(self, whole: "Amount") -> Estimate:
        """Divides by the whole, with Fieller's interval, which has no ends if that may be zero."""
        share = self.value / whole.value
        if not whole.is_clear:
            return Estimate(share, None, None)
        count = len(self.replicates)
        spread = student_t(count - 1) ** 2 / count
        a, b, c = (
            x.value * y.value - spread * statistics.covariance(x.replicates, y.replicates)
            for x, y in [(whole, whole), (self, whole), (self, self)]
        )
        root = math.sqrt(max(0.0, b * b - a * c))
        return Estimate(share, min(share, (b - root) / a), max(share, (b + root) / a))


def total(amounts: Iterable[Amount], like: Amount) -> Amount:
    return sum(amounts, like * 0)
